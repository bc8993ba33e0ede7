#include "topo/infer/tiers.h"

#include <algorithm>
#include <array>
#include <utility>

#include "topo/infer/shape.h"

namespace railyard::inference {
namespace {

constexpr std::uint8_t kDeepest = 255;
/// More cables than this between two blocks are a design, not a slip.
constexpr std::size_t kMostStrayCables = 2;

/// Sets each switch's distance from the leaves as its tier, and returns them nearest first.
std::vector<std::uint32_t> measure_depths(const Wiring& wiring, const IdSet& leaves, Tiers& tiers) {
  std::vector<std::uint32_t> order = leaves;
  for (const std::uint32_t leaf : leaves) tiers.of[leaf] = 1;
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
      if (tiers.of[bundle.peer] != 2 || tiers.width[bundle.peer] != tiers.width[leaf]) continue;
      cables.add(tiers.block[bundle.peer], bundle.cables);
      if (tiers.block[bundle.peer] != tiers.block[leaf]) suspects.push_back({leaf, bundle.peer});
    }
    for (const auto& [block, count] : cables.votes()) {
      if (block == tiers.block[leaf]) continue;
      const std::size_t so_far = crossing[{tiers.block[leaf], block}] += count;
      if (so_far > kMostStrayCables || 4 * count > cables.total() ||
          wiring[leaf].chassis != kNone) {
        merged.join(tiers.block[leaf], block);
      }
    }
  }
  for (std::uint32_t& block : tiers.block) {
    if (block != kNone) block = merged.find(block);
  }
  for (const StrayUplink& suspect : suspects) {
    if (tiers.block[suspect.leaf] != tiers.block[suspect.spine]) tiers.strays.push_back(suspect);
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
    if (tiers.of[spine] == 2) tiers.block[spine] = block_by_cables(wiring, tiers, spine, 1);
  }
  for (const std::uint32_t leaf : leaves) {
    if (tiers.is_minor(leaf)) tiers.block[leaf] = block_by_cables(wiring, tiers, leaf, 2);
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
      tier <= 2 ? join_blocks(members) : climb(members);
    }
    for (auto here = order.rbegin(); here != order.rend(); ++here) {
      if (tiers_.of[*here] <= 2) continue;
      if (!needed_[*here]) tiers_.of[*here] = 0;
      for (const Bundle& bundle : wiring_[*here].bundles) {
        if (needed_[*here] && is_below(bundle.peer, *here)) needed_[bundle.peer] = true;
      }
    }
    std::map<std::uint32_t, std::uint32_t> part_of_subnet;
    return std::ranges::all_of(order, [&](std::uint32_t here) {
      if (tiers_.of[here] != 1) return true;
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
      if (parts.size() > 1) needed_[here] = true;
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
    if (tiers.of[here] < 2 || std::ranges::count_if(bundles, is_kept) > 1) continue;
    // With no table of its own, it may have more neighbors.
    if (wiring[here].device->partly_known) continue;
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

IdSet Tiers::above(const Wiring& wiring, std::uint32_t position) const {
  IdSet upper;
  for (const Bundle& bundle : wiring[position].bundles) {
    if (of[bundle.peer] == of[position] + 1) upper.push_back(bundle.peer);
  }
  return upper;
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
