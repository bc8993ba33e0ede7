#include "topo/place/graph_search.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <tuple>

#include "topo/place/bits.h"

namespace railyard::placing {
namespace {

constexpr Work kGraphWork = 1U << 21;
constexpr Work kLookupWork = 8;

}  // namespace

GraphSearch::GraphSearch(const Geometry& geometry)
    : geometry_(&geometry), pull_(geometry.sites().size()), best_(geometry.sites().size()) {
  seeds_.reserve(geometry.sites().size());
}

void GraphSearch::start(std::span<Lot> lots, RailMask rails) {
  lots_ = lots;
  rails_ = rails;
  work_ = 0;
}

void GraphSearch::clear() {
  hops_ = 0;
  std::fill_n(pull_.begin(), lots_.size(), 0);
  for (Lot& lot : lots_) lot.take = 0;
}

void GraphSearch::add(std::size_t lot, std::int64_t nodes) {
  if (nodes == 0) return;
  hops_ += nodes * pull_[lot];
  lots_[lot].take += nodes;
  for (std::size_t other = 0; other < lots_.size(); ++other) {
    pull_[other] += nodes * geometry_->hops(lots_[lot].site, lots_[other].site, rails_);
  }
  work_ += lots_.size() * kLookupWork;
}

// Nodes that come together are no hops apart, which is worth a little distance from the others.
void GraphSearch::grow(std::uint32_t missing) {
  const std::int64_t one_hop = count_bits(rails_);
  while (missing > 0) {
    std::size_t best = lots_.size();
    std::int64_t least = std::numeric_limits<std::int64_t>::max();
    for (std::size_t i = 0; i < lots_.size(); ++i) {
      const std::int64_t nodes = std::min(missing, lots_[i].most - lots_[i].take);
      const std::int64_t cost = 2 * pull_[i] - one_hop * nodes;
      if (nodes == 0 || cost > least) continue;
      if (cost < least || lots_[i].preference < lots_[best].preference) best = i;
      least = cost;
    }
    const std::uint32_t nodes = std::min(missing, lots_[best].most - lots_[best].take);
    add(best, nodes);
    missing -= nodes;
  }
}

// The change is concave in the number of nodes moved, so only moving all that can is worth trying.
bool GraphSearch::exchange() {
  std::int64_t best_change = 0;
  std::tuple<std::size_t, std::size_t, std::int64_t> best;
  for (std::size_t from = 0; from < lots_.size() && work_ < 2 * kGraphWork; ++from) {
    const std::uint32_t movable = lots_[from].take - lots_[from].least;
    if (movable == 0) continue;
    for (std::size_t to = 0; to < lots_.size(); ++to) {
      const std::int64_t nodes = std::min(movable, lots_[to].most - lots_[to].take);
      if (nodes == 0) continue;
      const std::int64_t apart = geometry_->hops(lots_[from].site, lots_[to].site, rails_);
      const std::int64_t change = nodes * (pull_[to] - pull_[from] - nodes * apart);
      if (change >= best_change) continue;
      best_change = change;
      best = {from, to, nodes};
    }
    work_ += lots_.size() * kLookupWork;
  }
  if (best_change == 0) return false;
  const auto [from, to, nodes] = best;
  add(from, -nodes);
  add(to, nodes);
  return true;
}

Work GraphSearch::solve(std::span<Lot> lots, std::uint32_t count, RailMask rails) {
  start(lots, rails);
  std::uint32_t missing = count;
  for (const Lot& lot : lots) missing -= lot.least;
  const auto usable = [&](std::uint32_t i) { return std::min(missing, lots[i].spare()); };
  seeds_.resize(lots.size());
  std::iota(seeds_.begin(), seeds_.end(), 0);
  std::sort(seeds_.begin(), seeds_.end(), [&](std::uint32_t a, std::uint32_t b) {
    return std::tuple(usable(b), lots[a].preference, a) <
           std::tuple(usable(a), lots[b].preference, b);
  });

  std::int64_t least = std::numeric_limits<std::int64_t>::max();
  for (const std::uint32_t seed : seeds_) {
    clear();
    for (std::size_t i = 0; i < lots.size(); ++i) add(i, lots[i].least);
    add(seed, usable(seed));
    grow(missing - usable(seed));
    while (exchange()) {
    }
    if (hops_ < least) {
      least = hops_;
      for (std::size_t i = 0; i < lots.size(); ++i) best_[i] = lots[i].take;
    }
    if (least == 0 || missing == 0 || work_ > kGraphWork) break;
  }
  for (std::size_t i = 0; i < lots.size(); ++i) lots[i].take = best_[i];
  return work_;
}

Work GraphSearch::improve(std::span<Lot> lots, RailMask rails) {
  start(lots, rails);
  for (std::size_t i = 0; i < lots.size(); ++i) best_[i] = lots[i].take;
  clear();
  for (std::size_t i = 0; i < lots.size(); ++i) add(i, best_[i]);
  while (exchange()) {
  }
  return work_;
}

}  // namespace railyard::placing
