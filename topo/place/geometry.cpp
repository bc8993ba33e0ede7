#include "topo/place/geometry.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

#include "topo/base/bits.h"
#include "topo/model/finding_reach.h"
#include "topo/model/map_queries.h"

namespace railyard::placing {
namespace {

// These bound the tables' memory. Beyond them, groups are judged by their pods, and further
// miscabled nodes as if they were sound.
constexpr std::size_t kMaxMeasuredGroups = 4096;
constexpr std::size_t kMaxMiscabledCells = 1024;
constexpr std::size_t kMaxMisplacedLeaves = 1024;

/// Distances are measured on a rail's first plane.
const RailPort& first_port(const Node& node, std::uint32_t rail) {
  return ports_on(node, static_cast<RailId>(rail)).front();
}

std::uint8_t finite_hops(std::uint8_t hops) { return hops == kNoPath ? kHopsWithoutPath : hops; }

std::vector<std::optional<SwitchId>> leaves_on(const RailMap& map, std::size_t rail) {
  std::vector<std::optional<SwitchId>> leaves;
  leaves.reserve(map.groups.size());
  for (const Group& group : map.groups)
    leaves.push_back(leaf_of(map, group, static_cast<RailId>(rail)));
  return leaves;
}

/// kNoPath where either group lacks its leaf, or no path joins the two.
std::vector<std::uint8_t> hops_between(const SwitchGraph& graph,
                                       std::span<const std::optional<SwitchId>> leaves) {
  std::vector<std::uint8_t> table(leaves.size() * leaves.size(), kNoPath);
  for (std::size_t a = 0; a < leaves.size(); ++a) {
    const std::optional<SwitchId>& from = leaves[a];
    if (!from) continue;
    const std::vector<std::uint8_t> row = graph.hops_from(*from);
    for (std::size_t b = 0; b < leaves.size(); ++b) {
      if (const auto& to = leaves[b]) table[a * leaves.size() + b] = row[index_of(*to)];
    }
  }
  return table;
}

Uplinks sum_uplinks(const RailMap& map, const Group& group) {
  Uplinks uplinks;
  for (const std::optional<SwitchId>& leaf : group.leaves) {
    if (!leaf) continue;
    const auto rails_on_it = std::ranges::count(group.leaves, leaf);
    uplinks.capacity += map.at(*leaf).uplink_gbps / rails_on_it;
    uplinks.per_node += map.at(*leaf).downlink_gbps / rails_on_it;
  }
  uplinks.per_node /= std::max<std::size_t>(group.nodes.size(), 1);
  return uplinks;
}

}  // namespace

Geometry::Geometry(const RailMap& map)
    : map_(&map),
      rail_table_(map),
      all_rails_(first_bits(std::max<std::size_t>(map.rails.size(), 1))),
      cell_of_(map.nodes.size()),
      domains_(nodes_by_domain(map)) {
  std::vector<std::vector<NodeId>> members(map.groups.size());
  for (std::uint32_t node = 0; node < map.nodes.size(); ++node) {
    members[index_of(map.nodes[node].group)].push_back(NodeId{node});
  }
  const auto place_of = [&](std::uint32_t g) {
    return std::pair(map.groups[g].island, map.groups[g].pod);
  };
  std::vector<std::uint32_t> groups(map.groups.size());
  std::iota(groups.begin(), groups.end(), 0);
  std::stable_sort(groups.begin(), groups.end(),
                   [&](auto a, auto b) { return place_of(a) < place_of(b); });
  std::uint32_t pod = 0;
  for (std::size_t i = 0; i < groups.size(); ++i) {
    if (i > 0 && place_of(groups[i]) != place_of(groups[i - 1])) ++pod;
    add_cells(GroupId{groups[i]}, pod, members[groups[i]]);
  }
  for (const Group& group : map.groups) uplinks_.push_back(sum_uplinks(map, group));
  find_suspects();
  for (const NodeId node : order_) {
    const bool healthy = is_trusted(node);
    cells_[cell_number(node)].healthy &= healthy;
    if (!healthy || cell_of(node).miscabled != 0) faulty_.push_back(node);
  }
  measure();
}

void Geometry::add_cells(GroupId group, std::uint32_t pod, std::span<const NodeId> nodes) {
  // The sound nodes have the empty key, and so come first.
  using Cables = std::pair<RailMask, std::vector<std::optional<SwitchId>>>;
  std::map<Cables, std::map<std::optional<DomainId>, std::vector<NodeId>>> alike;
  for (const NodeId id : nodes) {
    const Node& node = map_->at(id);
    Cables cabling{miscabled_rails(*map_, node), {}};
    for_each_bit(cabling.first,
                 [&](auto rail) { cabling.second.push_back(first_port(node, rail).leaf); });
    if (cabling.first != 0 && !alike.contains(cabling) && !admit_miscabled(node, cabling.first)) {
      cabling = {};
    }
    alike[cabling][node.domain].push_back(id);
  }
  for (const auto& [cabling, by_domain] : alike) {
    for (const auto& [domain, members] : by_domain) {
      const auto begin = static_cast<std::uint32_t>(order_.size());
      for (const NodeId id : members) cell_of_[index_of(id)] = cells_.size();
      order_.insert(order_.end(), members.begin(), members.end());
      cells_.push_back({group, pod, map_->at(group).island, domain, begin,
                        static_cast<std::uint32_t>(order_.size()), cabling.first});
    }
  }
}

bool Geometry::admit_miscabled(const Node& node, RailMask ports) {
  if (miscabled_cells_ >= kMaxMiscabledCells || hops_from_.size() >= kMaxMisplacedLeaves) {
    return false;
  }
  ++miscabled_cells_;
  for_each_bit(ports, [&](auto rail) {
    if (const auto& leaf = first_port(node, rail).leaf) hops_from_.try_emplace(*leaf);
  });
  return true;
}

void Geometry::find_suspects() {
  std::optional<ReachFinder> finder;
  for (const Finding& finding : map_->findings) {
    if (finding.episodes.empty()) continue;
    const auto own = std::ranges::find(map_->switches, finding.switch_name, &Switch::name);
    // Above the leaves, no choice of nodes keeps a job off one cable.
    if (finding.node.empty() && (own == map_->switches.end() || own->tier > 1)) continue;
    if (!finder) finder.emplace(*map_);
    suspicions_.resize(map_->nodes.size());
    const FindingReach reach = finder->reach_of(finding);
    for (const NodeId node : reach.nodes) {
      Suspicion& suspicion = suspicions_[index_of(node)];
      (finding.node.empty() ? suspicion.uplinks : suspicion.own) |= reach.rails;
    }
  }
}

void Geometry::measure() {
  const bool by_pods =
      overall_fabric(*map_).hierarchical || map_->groups.size() > kMaxMeasuredGroups;
  if (by_pods && hops_from_.empty()) return;
  const SwitchGraph graph(*map_);
  for (auto& [leaf, row] : hops_from_) row = graph.hops_from(leaf);
  if (by_pods) return;

  std::vector<std::optional<SwitchId>> last_leaves;
  std::size_t plane = 0;
  for_each_bit(all_rails_, [&](std::uint32_t rail) {
    auto leaves = leaves_on(*map_, rail);
    if (planes_.empty() || leaves != last_leaves) {
      std::vector<std::uint8_t> table = hops_between(graph, leaves);
      plane = 0;
      while (plane < planes_.size() && planes_[plane].hops != table) ++plane;
      if (plane == planes_.size()) planes_.push_back({0, std::move(table)});
      last_leaves = std::move(leaves);
    }
    planes_[plane].rails |= RailMask{1} << rail;
  });
  // Where a rail has no path, another rail's distance stands in: health accounts for the loss.
  for (std::size_t pair = 0; pair < planes_.front().hops.size(); ++pair) {
    std::uint8_t least = kNoPath;
    for (const Plane& each : planes_) least = std::min(least, each.hops[pair]);
    for (Plane& each : planes_) {
      if (each.hops[pair] == kNoPath) each.hops[pair] = finite_hops(least);
    }
  }
}

std::uint32_t Geometry::measured_hops(GroupId a, GroupId b, RailMask rails) const {
  const std::size_t pair = index_of(a) * map_->groups.size() + index_of(b);
  std::uint32_t sum = 0;
  for (const Plane& plane : planes_) sum += plane.hops[pair] * count_bits(plane.rails & rails);
  return sum;
}

std::optional<SwitchId> Geometry::group_leaf(const Cell& cell, std::uint32_t rail) const {
  return leaf_of(*map_, map_->at(cell.group), static_cast<RailId>(rail));
}

// A job that has both of two crossed ports pairs its ranks by position, and so pays for the
// crossing. A job that has one of them was given the GPU that is cabled to its rail.
std::optional<SwitchId> Geometry::misplaced_leaf(const Cell& cell, std::uint32_t rail,
                                                 RailMask rails) const {
  if (!has_all(cell.miscabled, bit_at(rail))) return std::nullopt;
  const Node& node = map_->at(order_[cell.begin]);
  std::optional<SwitchId> leaf = first_port(node, rail).leaf;
  if (!has_all(rails, rail_bit(first_port(node, rail).cabled_rail))) {
    for_each_bit(cell.miscabled, [&](auto other) {
      if (index_of(first_port(node, other).cabled_rail) == rail)
        leaf = first_port(node, other).leaf;
    });
  }
  return leaf == group_leaf(cell, rail) ? std::nullopt : leaf;
}

std::uint32_t Geometry::miscabled_hops(std::uint32_t a, std::uint32_t b, RailMask rails) const {
  if (a == b) return 0;
  const Cell& first = cells_[a];
  const Cell& second = cells_[b];
  RailMask sound = rails;
  std::uint32_t sum = 0;
  for_each_bit((first.miscabled | second.miscabled) & rails, [&](std::uint32_t rail) {
    std::optional<SwitchId> from = misplaced_leaf(first, rail, rails);
    std::optional<SwitchId> to = misplaced_leaf(second, rail, rails);
    if (!from) {
      from = to;
      to = group_leaf(first, rail);
    } else if (!to) {
      to = group_leaf(second, rail);
    }
    if (!from || !to) return;
    sum += finite_hops(hops_from_.at(*from)[index_of(*to)]);
    sound &= ~bit_at(rail);
  });
  return sum + group_hops(first, second, sound);
}

}  // namespace railyard::placing
