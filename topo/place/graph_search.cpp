// search_graph: few pair hops where distances are measured.

#include <algorithm>
#include <limits>
#include <numeric>
#include <tuple>

#include "topo/place/search.h"

namespace railyard::placing {
namespace {

constexpr Work kGraphWork = 1U << 21;
constexpr Work kLookupWork = 8;

/// The nodes taken so far, which begin with those of each pool's member `start`.
class Growth {
 public:
  Growth(Search& search, std::span<const Pool> pools, std::uint32_t Pool::*start, Work limit)
      : search_(search), pools_(pools), limit_(limit), takes_(pools.size()), pull_(pools.size()) {
    for (std::size_t i = 0; i < pools.size(); ++i) add(i, pools[i].*start);
  }

  /// Over all pairs.
  std::int64_t hops() const { return hops_; }

  void add(std::size_t pool, std::int64_t nodes) {
    if (nodes == 0) return;
    hops_ += nodes * pull_[pool];
    takes_[pool] += nodes;
    for (std::size_t other = 0; other < pools_.size(); ++other) {
      pull_[other] += nodes * apart(pool, other);
    }
    search_.work += pools_.size() * kLookupWork;
  }

  // Nodes that come together are no hops apart, which is worth a little distance from the others.
  void grow(std::uint32_t missing) {
    const std::int64_t one_hop = count_bits(search_.rails);
    while (missing > 0) {
      std::size_t best = pools_.size();
      std::int64_t least = std::numeric_limits<std::int64_t>::max();
      for (std::size_t i = 0; i < pools_.size(); ++i) {
        const std::int64_t nodes = std::min(missing, room(i));
        const std::int64_t cost = 2 * pull_[i] - one_hop * nodes;
        if (nodes == 0 || cost > least) continue;
        if (cost < least || pools_[i].preference < pools_[best].preference) best = i;
        least = cost;
      }
      const std::uint32_t nodes = std::min(missing, room(best));
      add(best, nodes);
      missing -= nodes;
    }
  }

  void improve() {
    while (exchange()) {
    }
  }

  void write_takes(std::span<Pool> pools) const {
    for (std::size_t i = 0; i < pools.size(); ++i) pools[i].take = takes_[i];
  }

 private:
  std::uint32_t room(std::size_t pool) const { return pools_[pool].most - takes_[pool]; }
  std::int64_t apart(std::size_t a, std::size_t b) const {
    return search_.geometry.hops(pools_[a].cell, pools_[b].cell, search_.rails);
  }

  // The change is concave in the number of nodes moved, so only moving all that can is worth
  // trying.
  bool exchange() {
    std::int64_t best_change = 0;
    std::tuple<std::size_t, std::size_t, std::int64_t> best;
    for (std::size_t from = 0; from < pools_.size() && search_.work < limit_; ++from) {
      const std::uint32_t movable = takes_[from] - pools_[from].least;
      if (movable == 0) continue;
      for (std::size_t to = 0; to < pools_.size(); ++to) {
        const std::int64_t nodes = std::min(movable, room(to));
        if (nodes == 0) continue;
        const std::int64_t change = nodes * (pull_[to] - pull_[from] - nodes * apart(from, to));
        if (change >= best_change) continue;
        best_change = change;
        best = {from, to, nodes};
      }
      search_.work += pools_.size() * kLookupWork;
    }
    if (best_change == 0) return false;
    const auto [from, to, nodes] = best;
    add(from, -nodes);
    add(to, nodes);
    return true;
  }

  Search& search_;
  std::span<const Pool> pools_;
  /// No exchange is looked for once the search has done so much work.
  Work limit_;
  std::int64_t hops_ = 0;
  std::vector<std::uint32_t> takes_;
  /// The hops from one node of each pool to all the nodes taken.
  std::vector<std::int64_t> pull_;
};

}  // namespace

void search_graph(Search& search, std::span<Pool> pools, std::uint32_t count) {
  const Work before = search.work;
  std::uint32_t missing = count;
  for (const Pool& pool : pools) missing -= pool.least;
  const auto usable = [&](std::uint32_t i) { return std::min(missing, pools[i].spare()); };
  std::vector<std::uint32_t> seeds(pools.size());
  std::iota(seeds.begin(), seeds.end(), 0);
  std::ranges::sort(
      seeds, {}, [&](std::uint32_t i) { return std::tuple(~usable(i), pools[i].preference, i); });

  std::int64_t least = std::numeric_limits<std::int64_t>::max();
  for (const std::uint32_t seed : seeds) {
    Growth growth(search, pools, &Pool::least, before + 2 * kGraphWork);
    growth.add(seed, usable(seed));
    growth.grow(missing - usable(seed));
    growth.improve();
    if (growth.hops() < least) growth.write_takes(pools);
    least = std::min(least, growth.hops());
    if (least == 0 || missing == 0 || search.work > before + kGraphWork) break;
  }
}

void improve_on_graph(Search& search, std::span<Pool> pools) {
  Growth growth(search, pools, &Pool::take, search.work + 2 * kGraphWork);
  growth.improve();
  growth.write_takes(pools);
}

}  // namespace railyard::placing
