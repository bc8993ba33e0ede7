#include "plugin/engine/snapshot.h"

#include "topo/model/map_queries.h"

namespace railyard {

Snapshot::Snapshot(const LoadedFiles& files)
    : config(files.config), map(files.map), names(*map), placer(*map) {
  islands = map->fabrics.size();
  healthy.reserve(map->nodes.size());
  for (const Node& node : map->nodes) {
    all_in_domains &= node.domain.has_value();
    healthy.push_back(is_healthy(node) && node.nvlink == Health::Ok);
  }
}

}  // namespace railyard
