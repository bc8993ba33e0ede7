#include "topo/place/layout_search.h"

#include <algorithm>
#include <tuple>

namespace railyard::placing {
namespace {

std::uint32_t blocks_for(std::uint32_t nodes, std::uint32_t block) {
  return (nodes + block - 1) / block;
}

/// A preference decides only between pools that are alike, so an idle cluster gives the ideal.
bool has_more_to_spare(const Pool* a, const Pool* b) {
  return std::tuple(b->spare(), b->least, a->preference, a->cell) <
         std::tuple(a->spare(), a->least, b->preference, b->cell);
}

}  // namespace

double least_spread(const Geometry& geometry, std::span<const Pool> pools, std::uint32_t block) {
  const auto blocks_within = [&](auto place_of) {
    std::uint32_t blocks = 0;
    for (std::size_t first = 0, end = 0; first < pools.size(); first = end) {
      std::uint32_t nodes = 0;
      for (; end < pools.size() && place_of(pools[end]) == place_of(pools[first]); ++end) {
        nodes += pools[end].take;
      }
      blocks += nodes / block;
    }
    return blocks;
  };
  const std::uint32_t all = blocks_within([](const Pool&) { return 0; });
  const std::uint32_t in_pods =
      blocks_within([&](const Pool& pool) { return geometry.is_tree() ? pool.pod : 0; });
  const std::uint32_t in_groups =
      blocks_within([&](const Pool& pool) { return geometry.cells()[pool.cell].group; });
  return all == 0 ? 0 : static_cast<double>(hops_to(all, in_pods, in_groups)) / all;
}

LayoutSearch::LayoutSearch(const Geometry& geometry, PoolSearch& search)
    : geometry_(&geometry), search_(&search) {
  for (auto* pools : {&units_, &idle_, &best_}) pools->reserve(geometry.cells().size());
  sorted_.reserve(geometry.cells().size());
  pods_.reserve(geometry.cells().size());
}

/// Changes nothing, and returns false, unless whole blocks can make up `count`.
bool LayoutSearch::count_in_blocks(std::uint32_t block, std::uint32_t count) {
  std::uint32_t least = 0;
  std::uint32_t most = 0;
  for (const Pool& pool : units_) {
    if (blocks_for(pool.least, block) > pool.most / block) return false;
    least += blocks_for(pool.least, block);
    most += pool.most / block;
  }
  if (least > count / block || most < count / block) return false;
  for (Pool& pool : units_) {
    pool.least = blocks_for(pool.least, block);
    pool.most /= block;
  }
  return true;
}

void LayoutSearch::require(Pool& pool, std::uint32_t more) {
  pool.least += more;
  open_ -= more;
}

/// Requires every block that fits in a group, beginning with those that required nodes have begun.
void LayoutSearch::fill_groups(std::uint32_t block) {
  const auto need = [block](const Pool* pool) { return block - pool->least % block; };
  std::ranges::sort(sorted_, [&](const Pool* a, const Pool* b) {
    return need(a) != need(b) ? need(a) < need(b) : has_more_to_spare(a, b);
  });
  for (const bool begun : {true, false}) {
    for (Pool* pool : sorted_) {
      while ((need(pool) < block) == begun && need(pool) <= std::min(pool->spare(), open_)) {
        require(*pool, need(pool));
      }
    }
  }
}

void LayoutSearch::survey(Pod& pod, std::uint32_t block) {
  std::ranges::sort(pod.pools, has_more_to_spare);
  pod = {.pools = pod.pools};
  for (const Pool* pool : pod.pools) pod.least += pool->least;
  pod.need = block - pod.least % block;
  for (const Pool* pool : pod.pools) {
    pod.pieces += pod.spare < pod.need ? 1 : 0;
    pod.spare += pool->spare();
  }
}

/// Requires blocks that fit in a pod, one at a time. Each goes where it has the fewest pieces, then
/// beside the others, then where most of the rest fit, and then to the tightest fit.
void LayoutSearch::fill_pods(std::uint32_t block) {
  std::ranges::sort(sorted_, {}, &Pool::cell);
  pods_.clear();
  for (auto first = sorted_.begin(), end = first; first != sorted_.end(); first = end) {
    while (end != sorted_.end() && (*end)->pod == (*first)->pod) ++end;
    survey(pods_.emplace_back(Pod{.pools = {first, end}}), block);
  }
  const auto rank = [&](const Pod& pod) {
    const std::uint32_t room = std::min(pod.spare, open_);
    return std::tuple(pod.need > room, pod.need, pod.pieces, pod.least == 0, (open_ - room) / block,
                      pod.spare);
  };
  while (open_ > 0) {
    Pod& pod = *std::ranges::min_element(pods_, {}, rank);
    if (pod.need > std::min(pod.spare, open_)) return;
    std::uint32_t need = pod.need;
    for (Pool* pool : pod.pools.first(pod.pieces - 1)) {
      need -= pool->spare();
      require(*pool, pool->spare());
    }
    Pool* last = pod.pools[pod.pieces - 1];
    for (Pool* pool : pod.pools.subspan(pod.pieces)) {
      if (pool->spare() >= need && pool->spare() < last->spare()) last = pool;
    }
    require(*last, need);
    survey(pod, block);
  }
}

std::int64_t LayoutSearch::solve(std::span<Pool> groups, std::uint32_t count, std::uint32_t segment,
                                 const NodeGrid& grid, RailMask rails) {
  units_.assign(groups.begin(), groups.end());
  std::uint32_t unit = 1;
  std::uint32_t nodes = 1;
  for (const Axis& axis : grid.axes()) {
    nodes *= axis.size;
    if (nodes % segment != 0) continue;
    const std::uint32_t block = nodes / segment / unit;
    if (count_in_blocks(block, count / unit)) {
      unit *= block;
      continue;
    }
    open_ = count / unit;
    sorted_.clear();
    for (Pool& pool : units_) {
      open_ -= pool.least;
      sorted_.push_back(&pool);
    }
    fill_groups(block);
    if (geometry_->is_tree()) fill_pods(block);
    break;
  }
  const std::int64_t hops = search_->solve(units_, count / unit, rails);
  for (std::size_t i = 0; i < groups.size(); ++i) groups[i].take = units_[i].take * unit;
  return hops * unit * unit;
}

LayoutSearch::Ideal LayoutSearch::ideal(std::span<const NodeId> permitted,
                                        std::span<const NodeId> required, std::uint32_t count,
                                        std::uint32_t segment, const NodeGrid& grid) {
  if (segment == 0 || count % segment != 0) segment = 1;
  const std::span<const Pool> groups = search_->idle_groups(permitted, required, segment);
  idle_.assign(groups.begin(), groups.end());
  best_.clear();
  Ideal best;
  if (grid.axes().empty()) return best;
  const RailMask rails = geometry_->all_rails();
  for_each_island(*geometry_, idle_, count / segment, [&](std::span<Pool> pools) {
    const std::int64_t hops = solve(pools, count / segment, segment, grid, rails);
    for (Pool& pool : pools) pool.take *= segment;
    const Ideal found{least_spread(*geometry_, pools, grid.axes().front().size),
                      mean_hops(hops * segment * segment, count, rails)};
    if (!best_.empty() &&
        std::pair(best.spread, best.pair_hops) <= std::pair(found.spread, found.pair_hops)) {
      return;
    }
    best_.assign(pools.begin(), pools.end());
    best = {found.spread, found.pair_hops, best_};
  });
  return best;
}

}  // namespace railyard::placing
