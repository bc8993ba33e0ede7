// The places in a fabric where traffic can exceed the cables.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "topo/model/rail_map.h"

namespace railyard::placing {

/// All the uplinks of one leaf, of the spines that join some leaves, and so on up the tiers. A flow
/// crosses those that have just one of its ends below them, whatever its route.
struct Bottleneck {
  /// What it carries up and down before its weakest part is full. A switch spreads traffic evenly
  /// over its cables, and does not know that a later switch has lost some.
  double up_gbps = 0;
  double down_gbps = 0;
  /// The most that any of its tier and fabric has, which stands for its rate when it is sound.
  double sound_gbps = 0;
};

/// A leaf's cables to one column, which is a set of spines that are joined above the leaves.
/// Traffic comes down from the column into which its first leaf sent it.
struct Inlet {
  std::uint32_t column = 0;
  std::uint32_t cables = 0;
  /// Where the leaf has lost uplinks, its position in Bottlenecks::all(). It is used only downward.
  std::uint32_t bottleneck = 0;
};

/// Only those with less capacity than the HCAs below them, so a non-blocking fabric has none.
class Bottlenecks {
 public:
  static constexpr std::uint32_t kNone = UINT32_MAX;

  explicit Bottlenecks(const RailMap& map);

  std::span<const Bottleneck> all() const { return all_; }
  /// For each tier that has any, from the leaves up, a position in all() or kNone.
  std::span<const std::uint32_t> above(SwitchId leaf) const {
    return std::span(above_).subspan(index_of(leaf) * tiers_, tiers_);
  }
  /// Empty unless the leaf has lost uplinks, and has several columns.
  std::span<const Inlet> inlets(SwitchId leaf) const {
    const std::span<const Inlet> all = inlets_[index_of(leaf)];
    return all.empty() || all[0].bottleneck == kNone ? all.first(0) : all;
  }
  /// The cables of a leaf to the column of another's inlet.
  std::uint32_t cables_toward(SwitchId leaf, const Inlet& inlet) const;

 private:
  void add_inlets(const RailMap& map, std::span<const std::uint32_t> of_leaf);

  std::vector<Bottleneck> all_;
  /// By SwitchId, and then in the order of their columns.
  std::vector<std::vector<Inlet>> inlets_;
  std::size_t tiers_ = 0;
  std::vector<std::uint32_t> above_;
};

}  // namespace railyard::placing
