#include "topo/infer/tiers.h"

#include <algorithm>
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
  DisjointSets merged(leaves.size());
  for (const std::uint32_t leaf : leaves) {
    Tally<std::uint32_t> cables;
    for (const Bundle& bundle : wiring[leaf].bundles) {
      if (tiers.of[bundle.peer] != 2) continue;
      cables.add(tiers.block[bundle.peer], bundle.cables);
      if (tiers.block[bundle.peer] != tiers.block[leaf]) suspects.push_back({leaf, bundle.peer});
    }
    for (const auto& [block, count] : cables.votes()) {
      if (block == tiers.block[leaf]) continue;
      const std::size_t so_far = crossing[{tiers.block[leaf], block}] += count;
      if (so_far > kMostStrayCables || 4 * count > cables.total()) {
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

void find_blocks(const Wiring& wiring, const IdSet& leaves, Tiers& tiers) {
  std::vector<IdSet> spines;
  spines.reserve(leaves.size());
  for (const std::uint32_t leaf : leaves) spines.push_back(tiers.above(wiring, leaf));
  const Clusters clusters = cluster_by_overlap(spines);
  for (std::size_t i = 0; i < leaves.size(); ++i) tiers.block[leaves[i]] = clusters.labels[i];
  for (std::uint32_t spine = 0; spine < wiring.size(); ++spine) {
    if (tiers.of[spine] != 2) continue;
    Tally<std::uint32_t> below;
    for (const Bundle& bundle : wiring[spine].bundles) {
      if (tiers.of[bundle.peer] == 1) below.add(tiers.block[bundle.peer], bundle.cables);
    }
    tiers.block[spine] = below.winner();
  }
  merge_overlapping_blocks(wiring, leaves, tiers);
}

/// Keeps a switch above the spines only if it joins what the tiers below leave apart. The others
/// are idle leaves, or lead to management hosts. Returns whether each subnet's leaves are joined.
bool keep_joining_switches(const Wiring& wiring, const std::vector<std::uint32_t>& order,
                           Tiers& tiers) {
  DisjointSets joined(wiring.size());
  std::map<std::uint32_t, std::uint32_t> first_of_block;
  std::vector<std::pair<std::uint32_t, std::uint32_t>> pending;
  const auto apply_pending = [&] {
    for (const auto& [a, b] : pending) joined.join(a, b);
    pending.clear();
  };
  std::uint8_t tier = 0;
  for (const std::uint32_t here : order) {
    if (std::exchange(tier, tiers.of[here]) != tiers.of[here]) apply_pending();
    if (tier <= 2) {
      if (tiers.block[here] == kNone) continue;
      joined.join(here, first_of_block.try_emplace(tiers.block[here], here).first->second);
      continue;
    }
    std::vector<std::uint32_t> parts;
    for (const Bundle& bundle : wiring[here].bundles) {
      if (tiers.of[bundle.peer] == tier - 1) parts.push_back(joined.find(bundle.peer));
    }
    parts = to_id_set(std::move(parts));
    if (parts.size() < 2) tiers.of[here] = 0;
    for (std::size_t i = 0; i < parts.size() && parts.size() > 1; ++i) {
      pending.emplace_back(here, parts[i]);
    }
  }
  apply_pending();
  std::map<std::uint32_t, std::uint32_t> part_of_subnet;
  return std::ranges::all_of(order, [&](std::uint32_t here) {
    if (tiers.of[here] != 1) return true;
    const std::uint32_t part = joined.find(here);
    return part_of_subnet.try_emplace(wiring[here].subnet, part).first->second == part;
  });
}

/// Removes switches with one neighbor left, again and again; no path between leaves uses them.
void drop_dead_ends(const Wiring& wiring, std::vector<std::uint32_t> queue, Tiers& tiers) {
  const auto is_kept = [&](const Bundle& bundle) { return tiers.of[bundle.peer] != 0; };
  while (!queue.empty()) {
    const std::uint32_t here = queue.back();
    queue.pop_back();
    const auto& bundles = wiring[here].bundles;
    if (tiers.of[here] < 2 || std::ranges::count_if(bundles, is_kept) > 1) continue;
    tiers.of[here] = 0;
    const auto neighbor = std::ranges::find_if(bundles, is_kept);
    if (neighbor != bundles.end()) queue.push_back(neighbor->peer);
  }
}

}  // namespace

IdSet Tiers::above(const Wiring& wiring, std::uint32_t position) const {
  IdSet upper;
  for (const Bundle& bundle : wiring[position].bundles) {
    if (of[bundle.peer] == of[position] + 1) upper.push_back(bundle.peer);
  }
  return upper;
}

Tiers measure_tiers(const Wiring& wiring, const IdSet& leaves) {
  Tiers tiers{.of = std::vector<std::uint8_t>(wiring.size()),
              .block = std::vector<std::uint32_t>(wiring.size(), kNone)};
  const std::vector<std::uint32_t> order = measure_depths(wiring, leaves, tiers);
  find_blocks(wiring, leaves, tiers);
  if (is_torus(wiring, tiers)) {
    tiers.shape = Shape::Torus;
    std::ranges::fill(tiers.block, kNone);
    tiers.strays.clear();
    return tiers;
  }
  if (is_dragonfly(wiring, tiers)) {
    tiers.shape = Shape::DragonflyPlus;
    tiers.count = 2;
    drop_dead_ends(wiring, order, tiers);
    return tiers;
  }
  Tiers tree = tiers;
  if (keep_joining_switches(wiring, order, tree)) {
    tiers = std::move(tree);
    if (!has_even_leaves(wiring, tiers)) tiers.shape = Shape::Irregular;
  } else {
    tiers.shape = Shape::Irregular;
    tiers.strays.clear();
    tiers.layered = false;
  }
  drop_dead_ends(wiring, order, tiers);
  tiers.count = std::max<std::uint32_t>(1, std::ranges::max(tiers.of));
  return tiers;
}

}  // namespace railyard::inference
