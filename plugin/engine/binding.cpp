#include "plugin/engine/binding.h"

#include <limits>

namespace railyard {

Binding bind_nodes(const railyard_slurm& slurm, const Snapshot& snapshot) {
  constexpr std::uint32_t kUnbound = std::numeric_limits<std::uint32_t>::max();
  const RailMap& map = *snapshot.map;
  const std::uint32_t count = slurm.node_count();
  Binding binding{.ids = std::vector(count, kNoNode),
                  .groups = std::vector<std::optional<GroupId>>(count),
                  .indices = std::vector(map.nodes.size(), kUnbound)};
  for (std::uint32_t index = 0; index < count; ++index) {
    const char* name = slurm.node_name(index);
    if (name == nullptr) continue;
    ++binding.unmapped;
    const std::optional<NodeId> id = snapshot.names.find(name);
    if (!id) continue;
    std::uint32_t& bound = binding.indices[index_of(*id)];
    if (bound == kUnbound || map.at(*id).name == name) bound = index;
  }
  for (std::size_t node = 0; node < map.nodes.size(); ++node) {
    const std::uint32_t index = binding.indices[node];
    if (index == kUnbound) {
      binding.covers_map = false;
      continue;
    }
    binding.ids[index] = static_cast<NodeId>(node);
    binding.groups[index] = map.nodes[node].group;
    --binding.unmapped;
  }
  return binding;
}

}  // namespace railyard
