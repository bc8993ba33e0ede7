#include "topo/place/pool_search.h"

#include <algorithm>
#include <limits>

#include "topo/base/bits.h"

namespace railyard::placing {
namespace {

std::int64_t hops_in_tree(std::span<const Cell> cells, std::span<const Pool> pools) {
  std::int64_t sum = 0;
  std::int64_t in_all = 0;
  std::int64_t in_pod = 0;
  std::int64_t in_group = 0;
  const Cell* last = nullptr;
  for (const Pool& pool : pools) {
    const Cell& cell = cells[pool.cell];
    if (last != nullptr && cell.pod != last->pod) in_pod = 0;
    if (last != nullptr && cell.group != last->group) in_group = 0;
    sum += pool.take * hops_to(in_all, in_pod, in_group);
    in_all += pool.take;
    in_pod += pool.take;
    in_group += pool.take;
    last = &cell;
  }
  return sum;
}

std::size_t pod_count(const Geometry& geometry) {
  return geometry.cells().empty() ? 0 : geometry.cells().back().pod + 1;
}

}  // namespace

std::int64_t total_hops(const Geometry& geometry, std::span<const Pool> pools, RailMask rails) {
  const std::span<const Cell> cells = geometry.cells();
  const auto measured = [&](const Pool& pool) {
    return !geometry.is_tree() || (cells[pool.cell].miscabled & rails) != 0;
  };
  std::int64_t sum = geometry.is_tree() ? hops_in_tree(cells, pools) * count_bits(rails) : 0;
  for (const Pool& a : pools) {
    if (!measured(a)) continue;
    for (const Pool& b : pools) {
      if (measured(b) && &b >= &a) continue;
      std::int64_t hops = geometry.hops(a.cell, b.cell, rails);
      if (geometry.is_tree()) hops -= geometry.group_hops(cells[a.cell], cells[b.cell], rails);
      sum += hops * a.take * b.take;
    }
  }
  return sum;
}

double mean_hops(std::int64_t total, std::uint32_t nodes, RailMask rails) {
  if (total == 0) return 0;
  return static_cast<double>(total) / (0.5 * nodes * (nodes - 1) * count_bits(rails));
}

PoolSearch::PoolSearch(const Geometry& geometry)
    : geometry_(&geometry),
      tree_(geometry.order().size(), geometry.cells().size(), pod_count(geometry)),
      graph_(geometry),
      ideals_(geometry.order().size() + 1, -1) {
  const std::span<const Cell> cells = geometry.cells();
  groups_.reserve(cells.size());
  taken_.reserve(cells.size());
  trial_.reserve(cells.size());
  for (std::uint32_t i = 0; i < cells.size(); ++i) {
    if (i == 0 || cells[i].group != cells[i - 1].group) empty_cluster_.push_back({i, cells[i].pod});
    empty_cluster_.back().most += cells[i].end - cells[i].begin;
    group_of_cell_.push_back(empty_cluster_.size() - 1);
  }
}

bool PoolSearch::is_miscabled(const Pool& pool, RailMask rails) const {
  return (geometry_->cells()[pool.cell].miscabled & rails) != 0;
}

std::int64_t PoolSearch::hops_taken(std::span<const Pool> pools, RailMask rails) {
  taken_.clear();
  for (const Pool& pool : pools) {
    if (pool.take > 0) taken_.push_back(pool);
  }
  return total_hops(*geometry_, taken_, rails);
}

/// Treats each group's cells as one, leaving out what it can of those miscabled on `avoided`.
/// False if too few nodes remain.
bool PoolSearch::solve_by_group(std::span<Pool> pools, std::uint32_t count, RailMask avoided) {
  const auto group_of = [&](const Pool& pool) { return geometry_->cells()[pool.cell].group; };
  const auto most = [&](const Pool& pool) {
    return is_miscabled(pool, avoided) ? pool.least : pool.most;
  };
  groups_.clear();
  std::uint32_t available = 0;
  for (const Pool& pool : pools) {
    if (groups_.empty() || group_of(groups_.back()) != group_of(pool)) {
      groups_.push_back({.cell = pool.cell, .pod = pool.pod, .preference = pool.preference});
    }
    groups_.back().least += pool.least;
    groups_.back().most += most(pool);
    available += most(pool);
  }
  if (available < count) return false;
  work_ += tree_.solve(groups_, count);
  auto group = groups_.begin();
  for (Pool& pool : pools) {
    if (group_of(*group) != group_of(pool)) ++group;
    const std::uint32_t more = std::min(most(pool) - pool.least, group->take - group->least);
    pool.take = pool.least + more;
    group->take -= more;
  }
  return true;
}

// The exact search cannot price a misplaced cable, so it gives the starting points: the best
// without such nodes, and the best if they were sound.
std::int64_t PoolSearch::solve_with_faults(std::span<Pool> pools, std::uint32_t count,
                                           RailMask rails) {
  std::int64_t least = std::numeric_limits<std::int64_t>::max();
  trial_.assign(pools.begin(), pools.end());
  const auto consider = [&] {
    const std::int64_t hops = hops_taken(trial_, rails);
    if (hops >= least) return;
    least = hops;
    std::copy(trial_.begin(), trial_.end(), pools.begin());
  };
  for (const RailMask avoided : {rails, RailMask{0}}) {
    if (least == 0 || !solve_by_group(trial_, count, avoided)) continue;
    consider();
    if (least == 0) break;
    work_ += graph_.improve(trial_, rails);
    consider();
  }
  if (least > 0) {
    work_ += graph_.solve(trial_, count, rails);
    consider();
  }
  return least;
}

std::int64_t PoolSearch::solve(std::span<Pool> pools, std::uint32_t count, RailMask rails) {
  const auto faulty = [&](const Pool& pool) { return is_miscabled(pool, geometry_->all_rails()); };
  if (!geometry_->is_tree()) {
    work_ += graph_.solve(pools, count, rails);
  } else if (std::any_of(pools.begin(), pools.end(), faulty)) {
    return solve_with_faults(pools, count, rails);
  } else {
    work_ += tree_.solve(pools, count);
  }
  return hops_taken(pools, rails);
}

/// `groups` and `count` are in segments.
double PoolSearch::least_on_any_island(std::span<Pool> groups, std::uint32_t count,
                                       std::uint32_t segment) {
  const RailMask rails = geometry_->all_rails();
  double least = std::numeric_limits<double>::infinity();
  for_each_island(*geometry_, groups, count, [&](std::span<Pool> pools) {
    work_ += geometry_->is_tree() ? tree_.solve(pools, count) : graph_.solve(pools, count, rails);
    least = std::min(
        least, mean_hops(hops_taken(pools, rails) * segment * segment, count * segment, rails));
  });
  return least;
}

double PoolSearch::ideal(std::uint32_t count) {
  if (count < 2) return 0;
  double& ideal = ideals_[count];
  if (ideal < 0) ideal = least_on_any_island(empty_cluster_, count, 1);
  return ideal;
}

double PoolSearch::ideal_among(std::span<const NodeId> permitted, std::span<const NodeId> required,
                               std::uint32_t count, std::uint32_t segment) {
  if (segment == 0 || count % segment != 0) segment = 1;
  if (permitted.size() == geometry_->order().size() && required.empty() && segment == 1) {
    return ideal(count);
  }
  return least_on_any_island(idle_groups(permitted, required, segment), count / segment, segment);
}

std::span<Pool> PoolSearch::idle_groups(std::span<const NodeId> permitted,
                                        std::span<const NodeId> required, std::uint32_t segment) {
  groups_.clear();
  for (const Pool& group : empty_cluster_) groups_.push_back({group.cell, group.pod});
  for (const NodeId node : permitted) ++groups_[group_of_cell_[geometry_->cell_of(node)]].most;
  for (const NodeId node : required) ++groups_[group_of_cell_[geometry_->cell_of(node)]].least;
  for (Pool& group : groups_) {
    group.least = (group.least + segment - 1) / segment;
    group.most = std::max(group.most / segment, group.least);
  }
  std::erase_if(groups_, [](const Pool& group) { return group.most == 0; });
  return groups_;
}

}  // namespace railyard::placing
