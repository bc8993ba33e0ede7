#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "topo/model/inventory.h"

namespace railyard {

struct Variable {
  std::string name;
  std::string value;
  bool operator==(const Variable&) const = default;
};

/// What railyard.conf says about hints, and about reading a node.
struct HintSettings {
  /// Otherwise only the RAILYARD_* variables are set.
  bool enabled = true;
  /// The site's additions. They take the place of a hint of the same name.
  std::vector<Variable> variables;
  /// The ports of nodes that no map covers.
  std::vector<PairingOverride> local_rails;
  /// The folder that holds a node's sys/ and proc/. See for_node.
  std::string node_root = "/";
  /// A vendor's description of a VM's PCIe tree, or empty. See for_node.
  std::string nccl_topology_file;
  /// lldpd's control socket, or empty for its usual one. See for_node.
  std::string lldp_socket;
};

/// `path` with the node's name for each "%n".
inline std::string for_node(std::string path, std::string_view node) {
  for (std::size_t at = path.find("%n"); at != path.npos; at = path.find("%n", at + node.size())) {
    path.replace(at, 2, node);
  }
  return path;
}

}  // namespace railyard
