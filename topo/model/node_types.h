// The kinds of node in a map.
#pragma once

#include <string>
#include <vector>

#include "topo/model/rail_map.h"

namespace railyard {

/// Nodes with the same numbers of GPUs and of rails.
struct NodeType {
  /// Such as "8gpu-8rail", "0gpu-1rail", or "8rail" where no inventory gives the GPUs.
  std::string name;
  /// Empty where no inventory gives them.
  std::optional<std::uint32_t> gpus;
  std::uint32_t rails = 0;
  std::vector<NodeId> nodes;
};

/// Every node is in one. Those with the most rails come first, then those with the most GPUs. A
/// node without an inventory counts with the commonest type that has as many rails.
std::vector<NodeType> node_types_of(const RailMap& map);

}  // namespace railyard
