// Maps, states and an independent measure of hops for the placement tests.
#pragma once

#include <functional>
#include <random>
#include <span>
#include <vector>

#include "topo/place/placer.h"

namespace railyard::testing {

/// The size of each group of each pod.
using Pods = std::vector<std::vector<std::uint32_t>>;

/// Nodes n0, n1, ... with no inventory; a leaf for each group and rail, a spine for each pod and
/// rail, and one core switch.
RailMap tree_map(const Pods& pods, std::uint32_t rails = 8);

Pods random_pods(std::mt19937& random, std::uint32_t most_nodes);

/// Swaps the node's cables for two rails.
void cross(RailMap& map, std::uint32_t node, std::uint32_t a, std::uint32_t b);

std::vector<NodeState> idle_states(const RailMap& map, std::uint8_t gpus = 8);

Request job(std::uint32_t nodes, std::uint32_t gpus = kAllGpus);

/// The placement, which is empty if there is none.
Placement placed(const RailMap& map, const Request& request, std::span<const NodeState> states);
inline Placement placed(const Placer& placer, const Request& request,
                        std::span<const NodeState> states) {
  return placer.place({request, states}).value_or(Placement{});
}

/// In rising order.
std::vector<std::uint32_t> numbers(const Placement& placement);

/// Shortest paths by Floyd and Warshall on the trunks, between the ports as they are cabled.
class Oracle {
 public:
  explicit Oracle(const RailMap& map);
  double hops(NodeId a, NodeId b) const { return hops_[index_of(a)][index_of(b)]; }
  double pair_hops(std::span<const NodeId> nodes) const;
  double ring_hops(std::span<const NodeId> nodes) const;
  /// Over every set of `count` usable nodes that `allowed` accepts; infinite if there is none.
  double least_pair_hops(std::span<const NodeState> states, std::uint32_t count,
                         const std::function<bool(std::span<const NodeId>)>& allowed = {}) const;

 private:
  std::vector<std::vector<double>> hops_;
};

}  // namespace railyard::testing
