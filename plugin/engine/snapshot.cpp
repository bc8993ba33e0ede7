#include "plugin/engine/snapshot.h"

#include <algorithm>

namespace railyard {

Snapshot::Snapshot(const LoadedFiles& files)
    : config(files.config), map(files.map), names(*map), placer(*map), planner(placer) {
  for (const Group& group : map->groups) islands = std::max(islands, group.island + 1);
  healthy.reserve(map->nodes.size());
  for (const Node& node : map->nodes) {
    healthy.push_back(std::ranges::all_of(
        node.ports, [](const RailPort& port) { return port.health == Health::Ok; }));
  }
}

}  // namespace railyard
