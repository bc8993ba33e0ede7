#include "topo/place/lot_search.h"

#include <algorithm>
#include <limits>

#include "topo/place/bits.h"

namespace railyard::placing {
namespace {

std::int64_t hops_in_tree(std::span<const Site> sites, std::span<const Lot> lots) {
  std::int64_t sum = 0;
  std::int64_t in_all = 0;
  std::int64_t in_pod = 0;
  std::int64_t in_group = 0;
  const Site* last = nullptr;
  for (const Lot& lot : lots) {
    const Site& site = sites[lot.site];
    if (last != nullptr && site.pod != last->pod) in_pod = 0;
    if (last != nullptr && site.group != last->group) in_group = 0;
    sum += lot.take * (kHopsBetweenPods * (in_all - in_pod) + kHopsInPod * (in_pod - in_group));
    in_all += lot.take;
    in_pod += lot.take;
    in_group += lot.take;
    last = &site;
  }
  return sum;
}

std::size_t pod_count(const Geometry& geometry) {
  return geometry.sites().empty() ? 0 : geometry.sites().back().pod + 1;
}

}  // namespace

std::int64_t total_hops(const Geometry& geometry, std::span<const Lot> lots, RailMask rails) {
  const std::span<const Site> sites = geometry.sites();
  const auto measured = [&](const Lot& lot) {
    return !geometry.is_tree() || (sites[lot.site].miscabled & rails) != 0;
  };
  std::int64_t sum = geometry.is_tree() ? hops_in_tree(sites, lots) * count_bits(rails) : 0;
  for (const Lot& a : lots) {
    if (!measured(a)) continue;
    for (const Lot& b : lots) {
      if (measured(b) && &b >= &a) continue;
      std::int64_t hops = geometry.hops(a.site, b.site, rails);
      if (geometry.is_tree()) hops -= geometry.group_hops(sites[a.site], sites[b.site], rails);
      sum += hops * a.take * b.take;
    }
  }
  return sum;
}

double mean_hops(std::int64_t total, std::uint32_t nodes, RailMask rails) {
  if (total == 0) return 0;
  return static_cast<double>(total) / (0.5 * nodes * (nodes - 1) * count_bits(rails));
}

LotSearch::LotSearch(const Geometry& geometry)
    : geometry_(&geometry),
      tree_(geometry.order().size(), geometry.sites().size(), pod_count(geometry)),
      graph_(geometry),
      ideals_(geometry.order().size() + 1, -1) {
  const std::span<const Site> sites = geometry.sites();
  groups_.reserve(sites.size());
  taken_.reserve(sites.size());
  trial_.reserve(sites.size());
  for (std::uint32_t i = 0; i < sites.size(); ++i) {
    if (i == 0 || sites[i].group != sites[i - 1].group) empty_cluster_.push_back({i, sites[i].pod});
    empty_cluster_.back().most += sites[i].end - sites[i].begin;
  }
}

bool LotSearch::is_miscabled(const Lot& lot, RailMask rails) const {
  return (geometry_->sites()[lot.site].miscabled & rails) != 0;
}

std::int64_t LotSearch::hops_taken(std::span<const Lot> lots, RailMask rails) {
  taken_.clear();
  for (const Lot& lot : lots) {
    if (lot.take > 0) taken_.push_back(lot);
  }
  return total_hops(*geometry_, taken_, rails);
}

/// Treats each group's sites as one, leaving out what it can of those miscabled on `shunned`.
/// False if too few nodes remain.
bool LotSearch::solve_by_group(std::span<Lot> lots, std::uint32_t count, RailMask shunned) {
  const auto group_of = [&](const Lot& lot) { return geometry_->sites()[lot.site].group; };
  const auto most = [&](const Lot& lot) {
    return is_miscabled(lot, shunned) ? lot.least : lot.most;
  };
  groups_.clear();
  std::uint32_t available = 0;
  for (const Lot& lot : lots) {
    if (groups_.empty() || group_of(groups_.back()) != group_of(lot)) {
      groups_.push_back({.site = lot.site, .pod = lot.pod, .preference = lot.preference});
    }
    groups_.back().least += lot.least;
    groups_.back().most += most(lot);
    available += most(lot);
  }
  if (available < count) return false;
  work_ += tree_.solve(groups_, count);
  auto group = groups_.begin();
  for (Lot& lot : lots) {
    if (group_of(*group) != group_of(lot)) ++group;
    const std::uint32_t more = std::min(most(lot) - lot.least, group->take - group->least);
    lot.take = lot.least + more;
    group->take -= more;
  }
  return true;
}

// The exact search cannot price a misplaced cable, so it gives the starting points: the best
// without such nodes, and the best if they were sound.
std::int64_t LotSearch::solve_with_faults(std::span<Lot> lots, std::uint32_t count,
                                          RailMask rails) {
  std::int64_t least = std::numeric_limits<std::int64_t>::max();
  trial_.assign(lots.begin(), lots.end());
  const auto consider = [&] {
    const std::int64_t hops = hops_taken(trial_, rails);
    if (hops >= least) return;
    least = hops;
    std::copy(trial_.begin(), trial_.end(), lots.begin());
  };
  for (const RailMask shunned : {rails, RailMask{0}}) {
    if (least == 0 || !solve_by_group(trial_, count, shunned)) continue;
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

std::int64_t LotSearch::solve(std::span<Lot> lots, std::uint32_t count, RailMask rails) {
  const auto faulty = [&](const Lot& lot) { return is_miscabled(lot, geometry_->all_rails()); };
  if (!geometry_->is_tree()) {
    work_ += graph_.solve(lots, count, rails);
  } else if (std::any_of(lots.begin(), lots.end(), faulty)) {
    return solve_with_faults(lots, count, rails);
  } else {
    work_ += tree_.solve(lots, count);
  }
  return hops_taken(lots, rails);
}

double LotSearch::ideal(std::uint32_t count) {
  if (count < 2) return 0;
  double& ideal = ideals_[count];
  if (ideal >= 0) return ideal;
  const std::span<const Site> sites = geometry_->sites();
  const RailMask rails = geometry_->all_rails();
  ideal = std::numeric_limits<double>::infinity();
  for (auto begin = empty_cluster_.begin(), end = begin; begin != empty_cluster_.end();
       begin = end) {
    std::uint32_t nodes = 0;
    for (; end != empty_cluster_.end() && sites[end->site].island == sites[begin->site].island;
         ++end) {
      nodes += end->most;
    }
    if (nodes < count) continue;
    const std::span<Lot> lots(begin, end);
    work_ += geometry_->is_tree() ? tree_.solve(lots, count) : graph_.solve(lots, count, rails);
    ideal = std::min(ideal, mean_hops(hops_taken(lots, rails), count, rails));
  }
  return ideal;
}

}  // namespace railyard::placing
