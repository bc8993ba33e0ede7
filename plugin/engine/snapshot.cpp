#include "plugin/engine/snapshot.h"

#include <limits>

#include "topo/model/map_queries.h"

namespace railyard {

Snapshot::Snapshot(const LoadedFiles& files)
    : config(files.config), map(files.map), names(*map), placer(*map, config.routing) {
  islands = map->fabrics.size();
  healthy.reserve(map->nodes.size());
  for (const Node& node : map->nodes) {
    all_in_domains &= node.domain.has_value();
    healthy.push_back(is_healthy(node) && node.nvlink == Health::Ok);
  }
}

Binding::Binding(const railyard_slurm& slurm, const Snapshot& snapshot) {
  constexpr std::uint32_t kUnbound = std::numeric_limits<std::uint32_t>::max();
  const RailMap& map = *snapshot.map;
  const std::uint32_t count = slurm.node_count();
  ids.assign(count, kNoNode);
  groups.resize(count);
  indices_.assign(map.nodes.size(), kUnbound);
  for (std::uint32_t index = 0; index < count; ++index) {
    const char* name = slurm.node_name(index);
    if (name == nullptr) continue;
    ++unmapped;
    const std::optional<NodeId> id = snapshot.names.find(name);
    if (!id) continue;
    std::uint32_t& bound = indices_[index_of(*id)];
    if (bound == kUnbound || map.at(*id).name == name) bound = index;
  }
  for (std::size_t node = 0; node < map.nodes.size(); ++node) {
    const std::uint32_t index = indices_[node];
    if (index == kUnbound) continue;
    ids[index] = static_cast<NodeId>(node);
    groups[index] = map.nodes[node].group;
    --unmapped;
  }
}

std::vector<std::uint32_t> Binding::indices(std::span<const NodeId> nodes) const {
  std::vector<std::uint32_t> found;
  found.reserve(nodes.size());
  for (const NodeId node : nodes) found.push_back(index(node));
  return found;
}

std::vector<NodeId> Binding::nodes(std::span<const std::uint32_t> indices) const {
  std::vector<NodeId> found;
  found.reserve(indices.size());
  for (const std::uint32_t each : indices) found.push_back(ids[each]);
  return std::ranges::count(found, kNoNode) == 0 ? found : std::vector<NodeId>();
}

}  // namespace railyard
