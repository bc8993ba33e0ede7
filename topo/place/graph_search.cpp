#include "topo/place/graph_search.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <tuple>

#include "topo/base/bits.h"

namespace railyard::placing {
namespace {

constexpr Work kGraphWork = 1U << 21;
constexpr Work kLookupWork = 8;

}  // namespace

GraphSearch::GraphSearch(const Geometry& geometry)
    : geometry_(&geometry), pull_(geometry.cells().size()), best_(geometry.cells().size()) {
  seeds_.reserve(geometry.cells().size());
}

void GraphSearch::start(std::span<Pool> pools, RailMask rails) {
  pools_ = pools;
  rails_ = rails;
  work_ = 0;
}

void GraphSearch::clear() {
  hops_ = 0;
  std::fill_n(pull_.begin(), pools_.size(), 0);
  for (Pool& pool : pools_) pool.take = 0;
}

void GraphSearch::add(std::size_t pool, std::int64_t nodes) {
  if (nodes == 0) return;
  hops_ += nodes * pull_[pool];
  pools_[pool].take += nodes;
  for (std::size_t other = 0; other < pools_.size(); ++other) {
    pull_[other] += nodes * geometry_->hops(pools_[pool].cell, pools_[other].cell, rails_);
  }
  work_ += pools_.size() * kLookupWork;
}

// Nodes that come together are no hops apart, which is worth a little distance from the others.
void GraphSearch::grow(std::uint32_t missing) {
  const std::int64_t one_hop = count_bits(rails_);
  while (missing > 0) {
    std::size_t best = pools_.size();
    std::int64_t least = std::numeric_limits<std::int64_t>::max();
    for (std::size_t i = 0; i < pools_.size(); ++i) {
      const std::int64_t nodes = std::min(missing, pools_[i].most - pools_[i].take);
      const std::int64_t cost = 2 * pull_[i] - one_hop * nodes;
      if (nodes == 0 || cost > least) continue;
      if (cost < least || pools_[i].preference < pools_[best].preference) best = i;
      least = cost;
    }
    const std::uint32_t nodes = std::min(missing, pools_[best].most - pools_[best].take);
    add(best, nodes);
    missing -= nodes;
  }
}

// The change is concave in the number of nodes moved, so only moving all that can is worth trying.
bool GraphSearch::exchange() {
  std::int64_t best_change = 0;
  std::tuple<std::size_t, std::size_t, std::int64_t> best;
  for (std::size_t from = 0; from < pools_.size() && work_ < 2 * kGraphWork; ++from) {
    const std::uint32_t movable = pools_[from].take - pools_[from].least;
    if (movable == 0) continue;
    for (std::size_t to = 0; to < pools_.size(); ++to) {
      const std::int64_t nodes = std::min(movable, pools_[to].most - pools_[to].take);
      if (nodes == 0) continue;
      const std::int64_t apart = geometry_->hops(pools_[from].cell, pools_[to].cell, rails_);
      const std::int64_t change = nodes * (pull_[to] - pull_[from] - nodes * apart);
      if (change >= best_change) continue;
      best_change = change;
      best = {from, to, nodes};
    }
    work_ += pools_.size() * kLookupWork;
  }
  if (best_change == 0) return false;
  const auto [from, to, nodes] = best;
  add(from, -nodes);
  add(to, nodes);
  return true;
}

Work GraphSearch::solve(std::span<Pool> pools, std::uint32_t count, RailMask rails) {
  start(pools, rails);
  std::uint32_t missing = count;
  for (const Pool& pool : pools) missing -= pool.least;
  const auto usable = [&](std::uint32_t i) { return std::min(missing, pools[i].spare()); };
  seeds_.resize(pools.size());
  std::iota(seeds_.begin(), seeds_.end(), 0);
  std::sort(seeds_.begin(), seeds_.end(), [&](std::uint32_t a, std::uint32_t b) {
    return std::tuple(usable(b), pools[a].preference, a) <
           std::tuple(usable(a), pools[b].preference, b);
  });

  std::int64_t least = std::numeric_limits<std::int64_t>::max();
  for (const std::uint32_t seed : seeds_) {
    clear();
    for (std::size_t i = 0; i < pools.size(); ++i) add(i, pools[i].least);
    add(seed, usable(seed));
    grow(missing - usable(seed));
    while (exchange()) {
    }
    if (hops_ < least) {
      least = hops_;
      for (std::size_t i = 0; i < pools.size(); ++i) best_[i] = pools[i].take;
    }
    if (least == 0 || missing == 0 || work_ > kGraphWork) break;
  }
  for (std::size_t i = 0; i < pools.size(); ++i) pools[i].take = best_[i];
  return work_;
}

Work GraphSearch::improve(std::span<Pool> pools, RailMask rails) {
  start(pools, rails);
  for (std::size_t i = 0; i < pools.size(); ++i) best_[i] = pools[i].take;
  clear();
  for (std::size_t i = 0; i < pools.size(); ++i) add(i, best_[i]);
  while (exchange()) {
  }
  return work_;
}

}  // namespace railyard::placing
