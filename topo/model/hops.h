// Distances measured on a map's trunks.
#pragma once

#include <cstdint>
#include <vector>

#include "topo/model/rail_map.h"

namespace railyard {

inline constexpr std::uint8_t kNoPath = 255;

/// The switches of a map and the trunks between them. It does not refer to the map afterwards.
class SwitchGraph {
 public:
  explicit SwitchGraph(const RailMap& map);

  /// For each SwitchId, the switches that lie between it and `from` on a shortest path, or kNoPath.
  /// That is 1 through a spine and 3 through the core. Two leaves cabled to each other count as 1,
  /// so that only `from` itself is at 0. Takes time linear in the number of trunks.
  std::vector<std::uint8_t> hops_from(SwitchId from) const;

 private:
  /// The neighbors of switch s are neighbors_[starts_[s]] up to neighbors_[starts_[s + 1]].
  std::vector<std::uint32_t> starts_;
  std::vector<std::uint32_t> neighbors_;
};

}  // namespace railyard
