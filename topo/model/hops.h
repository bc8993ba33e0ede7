// How far apart a map's groups and switches are, and which can reach each other.
#pragma once

#include <cstdint>
#include <vector>

#include "topo/model/rail_map.h"

namespace railyard {

inline constexpr std::uint8_t kNoPath = 255;

/// Between two groups of a hierarchical fabric.
inline constexpr std::uint32_t kHopsInPod = 1;
inline constexpr std::uint32_t kHopsBetweenPods = 3;

/// The hops from one node to `nodes` others of a hierarchical fabric, of which so many are in its
/// pod, and of those so many in its group.
constexpr std::int64_t hops_to(std::int64_t nodes, std::int64_t in_pod, std::int64_t in_group) {
  return kHopsBetweenPods * (nodes - in_pod) + kHopsInPod * (in_pod - in_group);
}

/// The switches of a map and the trunks between them. It does not refer to the map afterwards.
class SwitchGraph {
 public:
  explicit SwitchGraph(const RailMap& map);

  /// For each SwitchId, the switches that lie between it and `from` on a shortest path, or kNoPath.
  /// That is 1 through a spine and 3 through the core. Two leaves cabled to each other count as 1,
  /// so that only `from` itself is at 0. Takes time linear in the number of trunks.
  std::vector<std::uint8_t> hops_from(SwitchId from) const;

  /// For each SwitchId, a number that it shares with just those that it can reach.
  std::vector<std::uint32_t> subnets() const;

 private:
  /// The neighbors of switch s are neighbors_[starts_[s]] up to neighbors_[starts_[s + 1]].
  std::vector<std::uint32_t> starts_;
  std::vector<std::uint32_t> neighbors_;
};

}  // namespace railyard
