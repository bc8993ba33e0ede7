#include "topo/hints/settings.h"

namespace railyard {

std::string for_node(std::string path, std::string_view node) {
  for (std::size_t at = path.find("%n"); at != path.npos; at = path.find("%n", at + node.size())) {
    path.replace(at, 2, node);
  }
  return path;
}

}  // namespace railyard
