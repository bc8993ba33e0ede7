#include "daemon/railyard/commands.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "daemon/railyard/placement/placement.h"
#include "topo/base/bits.h"
#include "topo/base/size_limits.h"

namespace railyard {

void add_placement_commands(Command& program) {
  add_place_command(program);
  add_replay_command(program);
}

void add_node_gpus_option(Command& command, std::uint32_t& target) {
  command.option("--node-gpus", target, "GPUs in each node (default: as the inventories say, or 8)")
      .range(1, kMaxGpusPerNode);
}

std::uint32_t usual_node_gpus(const RailMap& map, std::uint32_t given) {
  if (given != 0) return given;
  std::array<std::size_t, kMaxGpusPerNode + 1> nodes{};
  for (const Node& node : map.nodes) ++nodes[std::min(node.gpu_ports.size(), kMaxGpusPerNode)];
  const auto commonest = std::max_element(nodes.begin() + 1, nodes.end());
  return *commonest > 0 ? commonest - nodes.begin() : 8;
}

std::vector<std::string> node_names(const RailMap& map, std::span<const NodeId> nodes) {
  std::vector<std::string> names;
  names.reserve(nodes.size());
  for (const NodeId node : nodes) names.push_back(map.at(node).name);
  return names;
}

std::string gpu_ranges(GpuMask gpus) {
  std::string text;
  while (gpus != 0) {
    const int first = std::countr_zero(gpus);
    const int length = std::countr_one(gpus >> first);
    text += fmt::format("{}{}", text.empty() ? "" : ",", first);
    if (length > 1) text += fmt::format("-{}", first + length - 1);
    gpus &= ~first_bits(first + length);
  }
  return text;
}

}  // namespace railyard
