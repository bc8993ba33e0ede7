// The distances of a map, arranged for search.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "topo/model/map_queries.h"

namespace railyard::placing {

/// What a rail counts for when a misplaced cable leaves it no path at all.
inline constexpr std::uint32_t kHopsWithoutPath = 9;

/// Nodes that are cabled alike: a group's sound nodes, or those of its nodes that share a fault.
struct Cell {
  GroupId group{};
  /// Numbered over all islands.
  std::uint32_t pod = 0;
  std::uint32_t island = 0;
  /// Its nodes, as positions in Geometry::order().
  std::uint32_t begin = 0;
  std::uint32_t end = 0;
  /// The ports that do not lead to the group's own leaf for their rail.
  RailMask miscabled = 0;
};

/// Hop counts here are sums over a set of rails, so that they are exact integers.
class Geometry {
 public:
  explicit Geometry(const RailMap& map);

  /// All nodes by island, pod, group and cell.
  std::span<const NodeId> order() const { return order_; }
  /// In the same order, with a group's sound nodes first. None is empty.
  std::span<const Cell> cells() const { return cells_; }
  std::uint32_t cell_of(NodeId node) const { return cell_of_[index_of(node)]; }
  RailMask all_rails() const { return all_rails_; }
  /// Whether hops between groups follow from their pods alone.
  bool is_tree() const { return planes_.empty(); }

  /// Between a node of each cell, along the real cables.
  std::uint32_t hops(std::uint32_t a, std::uint32_t b, RailMask rails) const;
  /// The same if all cables were in their right places.
  std::uint32_t group_hops(const Cell& a, const Cell& b, RailMask rails) const;

 private:
  /// The hops between all groups, on the rails that have these in common.
  struct Plane {
    RailMask rails = 0;
    std::vector<std::uint8_t> hops;
  };

  void add_cells(GroupId group, std::uint32_t pod, std::span<const NodeId> nodes);
  bool admit_miscabled(const Node& node, RailMask ports);
  void measure();
  std::optional<SwitchId> group_leaf(const Cell& cell, std::uint32_t rail) const;
  std::optional<SwitchId> misplaced_leaf(const Cell& cell, std::uint32_t rail,
                                         RailMask rails) const;

  const RailMap* map_;
  RailMask all_rails_;
  std::vector<NodeId> order_;
  std::vector<Cell> cells_;
  std::vector<std::uint32_t> cell_of_;
  std::vector<Plane> planes_;
  std::uint32_t miscabled_cells_ = 0;
  /// The hops to every switch from each leaf that a misplaced cable leads to.
  std::unordered_map<SwitchId, std::vector<std::uint8_t>> hops_from_;
};

// The unit that searches work on: interchangeable nodes, of which they decide how many to take.

/// Orders pools that give equal hops. The smaller goes first.
struct Preference {
  /// Idle nodes that a part-node job would have to break into.
  std::uint32_t broken = 0;
  /// The group's idle nodes, and a part of each one that falls idle before this job ends. Taking
  /// from the smallest block that will do keeps large ones whole.
  float room = 0;
  /// How differently from this job the group's running jobs end.
  float mismatch = 0;
  /// Less the spare uplink capacity, in Gb/s.
  float crowding = 0;
  auto operator<=>(const Preference&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct Pool {
  /// A position in Geometry::cells().
  std::uint32_t cell = 0;
  std::uint32_t pod = 0;
  std::uint32_t least = 0;
  std::uint32_t most = 0;
  /// The search's answer, from `least` to `most`.
  std::uint32_t take = 0;
  Preference preference;

  std::uint32_t spare() const { return most - least; }
};

/// Steps of search, each about a nanosecond, by which every search bounds itself.
using Work = std::uint64_t;

}  // namespace railyard::placing
