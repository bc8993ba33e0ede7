// The tiers of switches, measured from the leaves, and the shape that they form.

#include <utility>

#include "topo/base/disjoint_sets.h"
#include "topo/infer/wiring.h"

namespace railyard::inference {
namespace {

// Shapes. Each test tolerates a few missing cables.

/// A switch of a torus has two neighbors in each of up to three dimensions, or one in a ring of
/// two.
constexpr std::size_t kLeastTorusDegree = 3;
constexpr std::size_t kMostTorusDegree = 6;
/// A tree may have a cable between two leaves for every so many of them. More make a mesh.
constexpr std::size_t kLeavesForASideLink = 4;

/// In a torus, a link is a side of one square for each link that leaves its dimension, and of a
/// triangle only in a ring of three.
bool is_grid_link(const Wiring& wiring, std::uint32_t a, std::uint32_t b, std::size_t degree) {
  std::size_t squares = 0;
  std::size_t triangles = 0;
  for (const Bundle& from_a : wiring[a].bundles) {
    for (const Bundle& from_b : wiring[b].bundles) {
      if (from_a.peer == b || from_b.peer == a) continue;
      triangles += from_a.peer == from_b.peer ? 1 : 0;
      squares += wiring[from_a.peer].is_cabled_to(from_b.peer) ? 1 : 0;
    }
  }
  constexpr std::size_t kLinksInADimension = 2;
  return triangles <= 1 && squares + kLinksInADimension >= degree && squares <= degree;
}

/// Most switches are leaves, and they form a grid that wraps around.
bool is_torus(const Wiring& wiring, const Tiers& tiers) {
  Tally<std::size_t> degrees;
  std::size_t others = 0;
  for (std::uint32_t i = 0; i < wiring.size(); ++i) {
    if (tiers.of[i] == kLeaf && wiring.is_present(i)) degrees.add(wiring[i].bundles.size());
    if (tiers.of[i] > kLeaf) ++others;
  }
  const std::size_t degree = degrees.winner();
  if (others > degrees.total() || degree < kLeastTorusDegree || degree > kMostTorusDegree ||
      degrees.votes().rbegin()->first > degree + 1) {
    return false;
  }
  std::size_t links = 0;
  std::size_t grid_links = 0;
  for (std::uint32_t a = 0; a < wiring.size(); ++a) {
    if (tiers.of[a] != kLeaf) continue;
    for (const Bundle& bundle : wiring[a].bundles) {
      ++links;
      if (tiers.of[bundle.peer] == kLeaf && is_grid_link(wiring, a, bundle.peer, degree))
        ++grid_links;
    }
  }
  return is_most(grid_links, links);
}

/// Most spines are cabled straight to spines of other blocks.
bool is_dragonfly(const Wiring& wiring, const Tiers& tiers) {
  std::size_t spines = 0;
  std::size_t global = 0;
  for (std::uint32_t i = 0; i < wiring.size(); ++i) {
    if (tiers.of[i] != kSpine) continue;
    ++spines;
    if (tiers.has_short_cut(wiring, i)) ++global;
  }
  return is_most(global, spines);
}

/// How many switches these are, where a director counts as one: it joins its line chips itself.
std::size_t count_chassis(const Wiring& wiring, IdSet switches) {
  for (std::uint32_t& one : switches) {
    if (wiring[one].chassis != kNone) one = wiring[one].chassis;
  }
  return to_id_set(std::move(switches)).size();
}

/// As in a fat tree, leaves spread their uplinks over their block's spines, and hardly any are
/// cabled to each other.
bool has_even_leaves(const Wiring& wiring, const Tiers& tiers) {
  std::map<std::uint32_t, IdSet> spines_in;
  std::map<std::uint32_t, Tally<std::size_t>> uplinks_in;
  std::vector<std::size_t> uplinks(wiring.size());
  std::size_t leaves = 0;
  std::size_t side_links = 0;
  for (std::uint32_t i = 0; i < wiring.size(); ++i) {
    if (tiers.of[i] == kSpine) spines_in[tiers.block[i]].push_back(i);
    if (tiers.of[i] != kLeaf || tiers.is_minor(i)) continue;
    ++leaves;
    for (const Bundle& bundle : wiring[i].bundles) {
      if (tiers.of[bundle.peer] == kSpine) uplinks[i] += bundle.cables;
      if (tiers.of[bundle.peer] == kLeaf && bundle.peer > i) ++side_links;
    }
    uplinks_in[tiers.block[i]].add(uplinks[i]);
  }
  if (side_links > 1 && kLeavesForASideLink * side_links > leaves) return false;
  std::map<std::uint32_t, std::size_t> chassis_in;
  for (const auto& [block, spines] : spines_in) chassis_in[block] = count_chassis(wiring, spines);
  for (std::uint32_t i = 0; i < wiring.size(); ++i) {
    const std::uint32_t block = tiers.block[i];
    if (tiers.of[i] != kLeaf || block == kNone || tiers.is_minor(i)) continue;
    // A leaf that is short of cables has a fault, which does not change the design.
    const bool complete = uplinks[i] >= uplinks_in[block].winner();
    if (complete && !is_most(count_chassis(wiring, tiers.above(wiring, i)), chassis_in[block])) {
      return false;
    }
  }
  return true;
}

// Spare leaves. A leaf with no node on several blocks of spines is cabled just like a core.

/// Two cores do the same job while they differ in fewer than one of this many spines.
constexpr std::size_t kSpinesForALostCable = 4;
/// Cores that all overlap alike have about the same doubt, so only this much more stands out.
constexpr double kClearlyMoreDoubt = 1.25;
/// A core has a few hosts at most. A switch with one on every so many ports is a leaf.
constexpr std::size_t kPortsForAHost = 3;

/// The cores, real or not, that hang on one set of spines.
struct CorePlane {
  std::vector<std::uint32_t> cores;
  /// The cores on nearly the same spines, its own included: one of those may have lost a cable.
  std::size_t support = 0;
  /// The planes on some of the same spines, and on others.
  std::vector<const CorePlane*> rivals;

  double doubt() const {
    std::size_t against = 0;
    for (const CorePlane* rival : rivals) against += rival->cores.size();
    return static_cast<double>(against) / static_cast<double>(support);
  }
};

using CorePlanes = std::map<IdSet, CorePlane>;

void compare_planes(CorePlanes& planes) {
  std::map<std::uint32_t, std::vector<const CorePlanes::value_type*>> on_spine;
  for (const auto& plane : planes) {
    for (const std::uint32_t spine : plane.first) on_spine[spine].push_back(&plane);
  }
  for (auto& [spines, plane] : planes) {
    std::map<const CorePlanes::value_type*, std::size_t> shared;
    for (const std::uint32_t spine : spines) {
      for (const auto* other : on_spine[spine]) ++shared[other];
    }
    for (const auto& [other, common] : shared) {
      const std::size_t difference = spines.size() + other->first.size() - 2 * common;
      if (difference > 1 &&
          kSpinesForALostCable * difference >= std::max(spines.size(), other->first.size())) {
        plane.rivals.push_back(&other->second);
      } else {
        plane.support += other->second.cores.size();
      }
    }
  }
}

/// Real cores share the spines out among themselves, or all overlap alike.
bool cuts_across_others(const CorePlane& plane) {
  const double doubt = plane.doubt();
  return doubt > 1 && std::ranges::any_of(plane.rivals, [&](const CorePlane* rival) {
           return kClearlyMoreDoubt * rival->doubt() < doubt;
         });
}

bool says_leaf(const std::string& stem) { return stem.find("leaf") != std::string::npos; }

/// Sets Tiers::spare for the switches of tier 3. Tiers 1 and 2 must have their blocks.
void find_spare_leaves(const Wiring& wiring, std::span<const std::uint32_t> switches,
                       Tiers& tiers) {
  Tally<std::string> leaf_stems;
  Tally<std::string> spine_stems;
  for (const std::uint32_t i : switches) {
    if (tiers.of[i] <= kSpine)
      (tiers.of[i] == kLeaf ? leaf_stems : spine_stems).add(wiring[i].stem);
  }
  const std::string leaf_stem = leaf_stems.winner();
  const std::string spine_stem = spine_stems.winner();
  CorePlanes planes;
  Tally<std::string> core_stems;
  for (const std::uint32_t i : switches) {
    if (tiers.of[i] != kCore || wiring[i].chassis != kNone) continue;
    const std::string& stem = wiring[i].stem;
    tiers.spare[i] =
        (stem == leaf_stem && stem != spine_stem) || (says_leaf(stem) && !says_leaf(spine_stem));
    if (tiers.spare[i]) continue;
    planes[tiers.neighbors(wiring, i, kSpine)].cores.push_back(i);
    core_stems.add(stem);
  }
  const std::string core_stem = core_stems.winner();
  const auto is_named_core = [&](std::uint32_t i) {
    return wiring[i].stem == core_stem && core_stem != leaf_stem && core_stems.count(core_stem) > 1;
  };
  compare_planes(planes);
  std::vector<bool> has_named_core(wiring.size());
  for (const auto& [spines, plane] : planes) {
    if (std::ranges::none_of(plane.cores, is_named_core)) continue;
    for (const std::uint32_t spine : spines) has_named_core[spine] = true;
  }
  for (const auto& entry : planes) {
    const bool is_stranger = std::ranges::none_of(entry.second.cores, is_named_core) &&
                             std::ranges::all_of(entry.first, [&](std::uint32_t spine) {
                               return has_named_core[spine];
                             });
    for (const std::uint32_t i : entry.second.cores) {
      const bool has_hosts =
          wiring[i].adapters > 1 && kPortsForAHost * wiring[i].adapters >= wiring[i].cables.size();
      tiers.spare[i] =
          !is_named_core(i) && (has_hosts || is_stranger || cuts_across_others(entry.second));
    }
  }
}

// Tiers and blocks

constexpr std::uint8_t kDeepest = 255;
/// More cables than this between two blocks are a design, not a slip.
constexpr std::size_t kMostStrayCables = 2;
/// So are more than one in this many of a leaf's uplinks.
constexpr std::size_t kUplinksForAStray = 4;

/// Sets each switch's distance from the leaves as its tier, and returns them nearest first.
std::vector<std::uint32_t> measure_depths(const Wiring& wiring, const IdSet& leaves, Tiers& tiers) {
  std::vector<std::uint32_t> order = leaves;
  for (const std::uint32_t leaf : leaves) tiers.of[leaf] = kLeaf;
  for (std::size_t next = 0; next < order.size(); ++next) {
    const std::uint8_t depth = tiers.of[order[next]];
    for (const Bundle& bundle : wiring[order[next]].bundles) {
      if (tiers.of[bundle.peer] != 0) continue;
      tiers.of[bundle.peer] = depth == kDeepest ? depth : depth + 1;
      order.push_back(bundle.peer);
    }
  }
  return order;
}

/// Blocks that share more than a stray cable or two become one.
void merge_overlapping_blocks(const Wiring& wiring, const IdSet& leaves, Tiers& tiers) {
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::size_t> crossing;
  std::vector<StrayUplink> suspects;
  DisjointSets merged(wiring.size());
  for (const std::uint32_t leaf : leaves) {
    Tally<std::uint32_t> cables;
    for (const Bundle& bundle : wiring[leaf].bundles) {
      if (tiers.of[bundle.peer] != kSpine || tiers.width[bundle.peer] != tiers.width[leaf])
        continue;
      cables.add(tiers.block[bundle.peer], bundle.cables);
      if (tiers.block[bundle.peer] != tiers.block[leaf]) suspects.push_back({leaf, bundle.peer});
    }
    for (const auto& [block, count] : cables.votes()) {
      if (block == tiers.block[leaf]) continue;
      const std::size_t so_far = crossing[{tiers.block[leaf], block}] += count;
      if (so_far > kMostStrayCables || kUplinksForAStray * count > cables.total() ||
          wiring[leaf].chassis != kNone) {
        merged.join(tiers.block[leaf], block);
      }
    }
  }
  for (std::uint32_t& block : tiers.block) {
    if (block != kNone) block = merged.find(block);
  }
  for (const StrayUplink& suspect : suspects) {
    // A director's line chips may divide its leaves in any way.
    if (tiers.block[suspect.leaf] == tiers.block[suspect.spine] ||
        wiring[suspect.spine].chassis != kNone)
      continue;
    tiers.strays.push_back(suspect);
  }
}

/// The block that most of a switch's cables to that tier lead to, counting those to the widest.
std::uint32_t block_by_cables(const Wiring& wiring, const Tiers& tiers, std::uint32_t own,
                              std::uint8_t tier) {
  std::map<std::uint32_t, Tally<std::uint32_t>> by_width;
  for (const Bundle& bundle : wiring[own].bundles) {
    if (tiers.of[bundle.peer] != tier) continue;
    by_width[tiers.width[bundle.peer]].add(tiers.block[bundle.peer], bundle.cables);
  }
  return by_width.empty() ? kNone : by_width.rbegin()->second.winner();
}

void find_blocks(const Wiring& wiring, const IdSet& leaves, Tiers& tiers) {
  std::vector<IdSet> spines;
  std::vector<std::uint32_t> widths;
  for (const std::uint32_t leaf : leaves) {
    widths.push_back(tiers.width[leaf]);
    for (const std::uint32_t spine : spines.emplace_back(tiers.above(wiring, leaf))) {
      tiers.width[spine] = std::max(tiers.width[spine], tiers.width[leaf]);
    }
  }
  // A block is called by one of the leaves, so that those of different fabrics differ.
  const Clusters clusters = cluster_by_overlap(spines, widths);
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    if (clusters.labels[i] != kNone) tiers.block[leaves[i]] = leaves[clusters.labels[i]];
  }
  for (std::uint32_t spine = 0; spine < wiring.size(); ++spine) {
    if (tiers.of[spine] == kSpine)
      tiers.block[spine] = block_by_cables(wiring, tiers, spine, kLeaf);
  }
  for (const std::uint32_t leaf : leaves) {
    if (tiers.is_minor(leaf)) tiers.block[leaf] = block_by_cables(wiring, tiers, leaf, kSpine);
  }
  merge_overlapping_blocks(wiring, leaves, tiers);
}

/// Climbs from the spines, and finds the switches that join what the tiers below leave apart. The
/// others are idle leaves, or lead to management hosts.
class JoinFinder {
 public:
  JoinFinder(const Wiring& wiring, Tiers& tiers)
      : wiring_(wiring), tiers_(tiers), joined_(wiring.size()), needed_(wiring.size()) {}

  /// Sets the tier of the others to 0. Returns whether each subnet's leaves are joined.
  bool run(std::span<const std::uint32_t> order) {
    for (std::span<const std::uint32_t> rest = order; !rest.empty();) {
      const std::uint8_t tier = tiers_.of[rest.front()];
      const auto is_higher = [&](std::uint32_t i) { return tiers_.of[i] != tier; };
      const auto members = rest.first(std::ranges::find_if(rest, is_higher) - rest.begin());
      rest = rest.subspan(members.size());
      tier <= kSpine ? join_blocks(members) : climb(members);
    }
    for (auto here = order.rbegin(); here != order.rend(); ++here) {
      if (tiers_.of[*here] <= kSpine) continue;
      if (!needed_[*here]) tiers_.of[*here] = 0;
      for (const Bundle& bundle : wiring_[*here].bundles) {
        if (needed_[*here] && is_below(bundle.peer, *here)) needed_[bundle.peer] = true;
      }
    }
    std::map<std::uint32_t, std::uint32_t> part_of_subnet;
    return std::ranges::all_of(order, [&](std::uint32_t here) {
      if (tiers_.of[here] != kLeaf) return true;
      const std::uint32_t part = joined_.find(here);
      return part_of_subnet.try_emplace(wiring_[here].part, part).first->second == part;
    });
  }

 private:
  bool is_below(std::uint32_t lower, std::uint32_t upper) const {
    return tiers_.of[lower] + 1 == tiers_.of[upper];
  }

  void join_blocks(std::span<const std::uint32_t> members) {
    for (const std::uint32_t here : members) {
      if (tiers_.block[here] == kNone) continue;
      joined_.join(here, first_of_block_.try_emplace(tiers_.block[here], here).first->second);
    }
  }

  /// A director's spine chip is in use when none of its line chips has all of the director's
  /// leaves.
  bool joins_line_chips(std::uint32_t chip) const {
    const std::uint32_t chassis = wiring_[chip].chassis;
    if (chassis == kNone || tiers_.of[chip] != kCore) return false;
    std::vector<std::uint32_t> leaves;
    std::size_t most = 0;
    for (const Bundle& line : wiring_[chip].bundles) {
      if (wiring_[line.peer].chassis != chassis || tiers_.of[line.peer] != kSpine) continue;
      const IdSet own = tiers_.neighbors(wiring_, line.peer, kLeaf);
      leaves.insert(leaves.end(), own.begin(), own.end());
      most = std::max(most, own.size());
    }
    return most < to_id_set(std::move(leaves)).size();
  }

  /// Marks the chosen members whose neighbors are in several parts, and then joins those parts.
  template <typename Chosen, typename Counts>
  void join_through(std::span<const std::uint32_t> members, const Chosen& chosen,
                    const Counts& counts) {
    std::vector<std::pair<std::uint32_t, std::uint32_t>> links;
    for (const std::uint32_t here : members) {
      if (!chosen(here)) continue;
      std::vector<std::uint32_t> parts;
      for (const Bundle& bundle : wiring_[here].bundles) {
        if (counts(bundle.peer, here)) parts.push_back(joined_.find(bundle.peer));
      }
      parts = to_id_set(std::move(parts));
      if (parts.size() > 1 || joins_line_chips(here)) needed_[here] = true;
      if (parts.size() < 2 && wiring_[here].chassis == kNone) continue;
      for (const std::uint32_t part : parts) links.emplace_back(here, part);
    }
    for (const auto& [a, b] : links) joined_.join(a, b);
  }

  // A director's chip that joins nothing may still lead to one that does, above or beside it.
  void climb(std::span<const std::uint32_t> members) {
    const auto below = [&](std::uint32_t peer, std::uint32_t here) { return is_below(peer, here); };
    const auto is_chip = [&](std::uint32_t i) { return wiring_[i].chassis != kNone; };
    const auto beside_or_below = [&](std::uint32_t peer, std::uint32_t here) {
      return is_below(peer, here) || (is_chip(peer) && tiers_.of[peer] == tiers_.of[here]);
    };
    join_through(
        members, [&](std::uint32_t i) { return !tiers_.spare[i]; }, below);
    join_through(members, is_chip, beside_or_below);
    join_through(
        members, [&](std::uint32_t i) { return tiers_.spare[i]; }, below);
    for (const std::uint32_t here : members) {
      if (!needed_[here] && !is_chip(here)) tiers_.of[here] = 0;
    }
  }

  const Wiring& wiring_;
  Tiers& tiers_;
  DisjointSets joined_;
  std::vector<bool> needed_;
  std::map<std::uint32_t, std::uint32_t> first_of_block_;
};

/// Removes switches with one neighbor left, again and again; no path between leaves uses them.
void prune_stubs(const Wiring& wiring, std::vector<std::uint32_t> queue, Tiers& tiers) {
  const auto is_kept = [&](const Bundle& bundle) { return tiers.of[bundle.peer] != 0; };
  while (!queue.empty()) {
    const std::uint32_t here = queue.back();
    queue.pop_back();
    const auto& bundles = wiring[here].bundles;
    if (tiers.of[here] < kSpine || std::ranges::count_if(bundles, is_kept) > 1) continue;
    // With no table of its own, it may have more neighbors.
    if (wiring[here].lacks_table()) continue;
    tiers.of[here] = 0;
    const auto neighbor = std::ranges::find_if(bundles, is_kept);
    if (neighbor != bundles.end()) queue.push_back(neighbor->peer);
  }
}

Form find_form(const Wiring& wiring, const std::vector<std::uint32_t>& order, Tiers& tiers) {
  if (is_torus(wiring, tiers)) {
    std::ranges::fill(tiers.block, kNone);
    tiers.strays.clear();
    return {.shape = Shape::Torus};
  }
  if (is_dragonfly(wiring, tiers)) {
    prune_stubs(wiring, order, tiers);
    return {.shape = Shape::DragonflyPlus, .tiers = 2};
  }
  Form form;
  Tiers tree = tiers;
  find_spare_leaves(wiring, order, tree);
  if (JoinFinder(wiring, tree).run(order)) {
    tiers = std::move(tree);
    if (!has_even_leaves(wiring, tiers)) form.shape = Shape::Irregular;
  } else {
    form = {.shape = Shape::Irregular, .layered = false};
    tiers.strays.clear();
  }
  prune_stubs(wiring, order, tiers);
  form.tiers = std::max<std::uint32_t>(1, std::ranges::max(tiers.of));
  return form;
}

void measure_fabric(const Wiring& wiring, const IdSet& leaves,
                    std::span<const std::uint32_t> widths, std::uint32_t widest, Tiers& all) {
  Tiers own(wiring.size());
  for (const std::uint32_t leaf : leaves) {
    own.width[leaf] = widths[leaf];
    own.form[leaf].width = widest;
  }
  const std::vector<std::uint32_t> order = measure_depths(wiring, leaves, own);
  find_blocks(wiring, leaves, own);
  Form form = find_form(wiring, order, own);
  form.width = widest;
  for (const std::uint32_t i : order) {
    all.of[i] = own.of[i];
    all.block[i] = own.block[i];
    all.width[i] = own.width[i];
    all.spare[i] = own.spare[i];
    all.form[i] = form;
  }
  all.strays.insert(all.strays.end(), own.strays.begin(), own.strays.end());
}

}  // namespace

IdSet Tiers::neighbors(const Wiring& wiring, std::uint32_t own, int tier) const {
  IdSet found;
  for (const Bundle& bundle : wiring[own].bundles) {
    if (of[bundle.peer] == tier) found.push_back(bundle.peer);
  }
  return found;
}

bool Tiers::has_short_cut(const Wiring& wiring, std::uint32_t own) const {
  return std::ranges::any_of(wiring[own].bundles, [&](const Bundle& bundle) {
    return of[bundle.peer] == of[own] && block[bundle.peer] != block[own];
  });
}

// Each measurement takes time for all switches, so fabrics of the very same size share one.
Tiers measure_tiers(const Wiring& wiring, std::span<const IdSet> fabrics,
                    std::span<const std::uint32_t> widths) {
  std::vector<std::size_t> bundles(wiring.size());
  for (const WiredSwitch& one : wiring.switches) bundles[one.subnet] += one.bundles.size();
  std::map<std::array<std::size_t, 3>, std::vector<std::uint32_t>> alike;
  for (const IdSet& leaves : fabrics) {
    std::array<std::size_t, 3> size{0, leaves.size(), 0};
    for (const std::uint32_t leaf : leaves) {
      size[0] = std::max<std::size_t>(size[0], widths[leaf]);
      size[2] += bundles[wiring[leaf].subnet];
    }
    alike[size].insert(alike[size].end(), leaves.begin(), leaves.end());
  }
  Tiers tiers(wiring.size());
  for (auto& [size, leaves] : alike)
    measure_fabric(wiring, to_id_set(std::move(leaves)), widths, size[0], tiers);
  return tiers;
}

}  // namespace railyard::inference
