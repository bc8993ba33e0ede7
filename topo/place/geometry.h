// A map, arranged for search: which nodes are interchangeable, and how far apart they are.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "topo/model/map_queries.h"
#include "topo/place/gpus.h"

namespace railyard::placing {

/// What a rail counts for when a misplaced cable leaves it no path at all.
inline constexpr std::uint32_t kHopsWithoutPath = 9;

/// The nodes of one group that are cabled alike, and are in the same NVLink domain or in none.
struct Cell {
  GroupId group{};
  /// Numbered over all islands.
  std::uint32_t pod = 0;
  std::uint32_t island = 0;
  std::optional<DomainId> domain;
  /// Its nodes, as positions in Geometry::order().
  std::uint32_t begin = 0;
  std::uint32_t end = 0;
  /// The ports that do not lead to the group's own leaf for their rail.
  RailMask miscabled = 0;
  /// Every node is_trusted.
  bool healthy = true;
};

/// Of a group's leaves, in Gb/s.
struct Uplinks {
  float capacity = 0;
  /// What one of its nodes can send.
  float per_node = 0;
};

/// The rails of one node on which faults keep returning.
struct Suspicion {
  /// At the node, or on its own cables.
  RailMask own = 0;
  /// On the uplinks of its leaves.
  RailMask uplinks = 0;
};

/// Hop counts here are sums over a set of rails, so that they are exact integers.
class Geometry {
 public:
  /// `map` must outlive it.
  explicit Geometry(const RailMap& map);

  const RailMap& map() const { return *map_; }
  const RailTable& rail_table() const { return rail_table_; }
  /// All nodes by island, pod, group and cell.
  std::span<const NodeId> order() const { return order_; }
  /// In the same order, with a group's sound nodes first. None is empty.
  std::span<const Cell> cells() const { return cells_; }
  std::uint32_t cell_number(NodeId node) const { return cell_of_[index_of(node)]; }
  const Cell& cell_of(NodeId node) const { return cells_[cell_number(node)]; }
  std::span<const NodeId> nodes_of(const Cell& cell) const {
    return order().subspan(cell.begin, cell.end - cell.begin);
  }
  std::span<const NodeId> nodes_of(DomainId domain) const { return domains_[index_of(domain)]; }
  bool has_suspects() const { return !suspicions_.empty(); }
  Suspicion suspicion_of(NodeId node) const {
    return has_suspects() ? suspicions_[index_of(node)] : Suspicion{};
  }
  /// Its rails and its NVLink are healthy, and have no faults that keep returning.
  bool is_trusted(NodeId node) const {
    return rail_table_.of(node).is_sound() && suspicion_of(node).own == 0;
  }
  /// The nodes that are not trusted or have a misplaced port, in order.
  std::span<const NodeId> faulty_nodes() const { return faulty_; }
  const Uplinks& uplinks_of(GroupId group) const { return uplinks_[index_of(group)]; }
  RailMask all_rails() const { return all_rails_; }
  /// Whether hops between groups follow from their pods alone.
  bool is_tree() const { return planes_.empty(); }

  /// Between a node of each cell, along the real cables.
  std::uint32_t hops(std::uint32_t a, std::uint32_t b, RailMask rails) const {
    const bool sound = ((cells_[a].miscabled | cells_[b].miscabled) & rails) == 0;
    return sound ? group_hops(cells_[a], cells_[b], rails) : miscabled_hops(a, b, rails);
  }
  /// The same if all cables were in their right places.
  std::uint32_t group_hops(const Cell& a, const Cell& b, RailMask rails) const {
    if (!is_tree() && a.group != b.group) return measured_hops(a.group, b.group, rails);
    return hops_to(1, a.pod == b.pod, a.group == b.group) * count_bits(rails);
  }

 private:
  /// The hops between all groups, on the rails that have these in common.
  struct Plane {
    RailMask rails = 0;
    std::vector<std::uint8_t> hops;
  };

  void add_cells(GroupId group, std::uint32_t pod, std::span<const NodeId> nodes);
  bool admit_miscabled(const Node& node, RailMask ports);
  void find_suspects();
  void measure();
  std::uint32_t measured_hops(GroupId a, GroupId b, RailMask rails) const;
  std::uint32_t miscabled_hops(std::uint32_t a, std::uint32_t b, RailMask rails) const;
  std::optional<SwitchId> group_leaf(const Cell& cell, std::uint32_t rail) const;
  std::optional<SwitchId> misplaced_leaf(const Cell& cell, std::uint32_t rail,
                                         RailMask rails) const;

  const RailMap* map_;
  RailTable rail_table_;
  RailMask all_rails_;
  std::vector<NodeId> order_;
  std::vector<Cell> cells_;
  std::vector<std::uint32_t> cell_of_;
  std::vector<std::vector<NodeId>> domains_;
  std::vector<NodeId> faulty_;
  /// By NodeId, or empty.
  std::vector<Suspicion> suspicions_;
  std::vector<Uplinks> uplinks_;
  std::vector<Plane> planes_;
  std::uint32_t miscabled_cells_ = 0;
  /// The hops to every switch from each leaf that a misplaced cable leads to.
  std::unordered_map<SwitchId, std::vector<std::uint8_t>> hops_from_;
};

/// Calls `action` with each run of neighbors in `items` that have the same `key`.
template <typename Item, typename Key, typename Action>
void for_each_run(std::span<Item> items, Key key, Action action) {
  for (auto first = items.begin(), end = first; first != items.end(); first = end) {
    while (end != items.end() && std::invoke(key, *end) == std::invoke(key, *first)) ++end;
    action(std::span(first, end));
  }
}

}  // namespace railyard::placing
