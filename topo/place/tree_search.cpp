// search_tree: each pod gives a curve of what any number of its nodes would gain, bounds strike out
// the shares that cannot be part of the optimum, and a knapsack over the pods finds it.

#include <algorithm>
#include <limits>
#include <tuple>

#include "topo/place/search.h"

namespace railyard::placing {
namespace {

using Gain = std::int64_t;
constexpr Gain kBarred = std::numeric_limits<Gain>::min() / 4;
/// The gain of taking 0, 1, 2, ... items, or kBarred.
using Curve = std::vector<Gain>;

/// The limits of the knapsack in one pod, and of the one over all pods.
constexpr std::size_t kPodCells = 1U << 17;
constexpr Work kPodWork = 1U << 20;
constexpr std::size_t kTreeCells = 1U << 19;
constexpr Work kTreeWork = 1U << 24;
/// Gains are multiplied by this, so that ties can be settled: by the survivors that a requeued job
/// keeps, or else by the room in the pods in use.
constexpr Gain kTieScale = 1U << 17;

/// The best way to reach an exact total by taking one option from each of several stages.
class Knapsack {
 public:
  /// For totals up to `total`.
  Knapsack(Curve first, std::uint32_t total) : total_(total) { best_.push_back(std::move(first)); }

  /// Totals below `least` may be left barred.
  void push(Curve curve, std::size_t least = 0) {
    const Curve& before = best();
    Curve after(std::min(before.size() + curve.size() - 1, total_ + 1), kBarred);
    for (std::size_t take = 0; take < std::min(curve.size(), after.size()); ++take) {
      const Gain gain = curve[take];
      if (gain == kBarred) continue;
      const std::size_t totals = std::min(before.size(), after.size() - take);
      for (std::size_t total = least - std::min(least, take); total < totals; ++total) {
        after[total + take] = std::max(after[total + take], before[total] + gain);
      }
    }
    for (Gain& gain : after) gain = gain < kBarred / 2 ? kBarred : gain;
    best_.push_back(std::move(after));
    curves_.push_back(std::move(curve));
  }

  /// The best gain of each total over the stages so far.
  const Curve& best() const { return best_.back(); }

  /// Removes the last stage that was pushed, and says how much it gives to the best way of reaching
  /// `total`. Earlier stages win ties.
  std::uint32_t pop(std::uint32_t total) {
    const Gain wanted = best()[total];
    best_.pop_back();
    std::uint32_t take = total - std::min<std::size_t>(total, best().size() - 1);
    while (best()[total - take] + curves_.back()[take] != wanted) ++take;
    curves_.pop_back();
    return take;
  }

 private:
  std::size_t total_;
  std::vector<Curve> best_;
  std::vector<Curve> curves_;
};

bool is_pinned(const Pool* pool) { return pool->least > 0 && pool->spare() > 0; }

/// What filling the pools one after another adds to the sum of their squares, for up to `count`.
Curve fill_in_order(std::span<Pool* const> pools, std::uint32_t count) {
  Curve curve{0};
  curve.reserve(count + 1);
  for (const Pool* pool : pools) {
    for (Gain held = pool->least; held < pool->most && curve.size() <= count; ++held) {
      curve.push_back(curve.back() + 2 * held + 1);
    }
  }
  return curve;
}

/// Whole pools in order, and what remains from the most preferred pool that serves as well.
void take_in_order(std::span<Pool* const> pools, std::uint32_t count) {
  auto next = pools.begin();
  for (; count > 0 && (*next)->spare() < count; ++next) {
    (*next)->take = (*next)->most;
    count -= (*next)->spare();
  }
  if (count == 0) return;
  Pool* last = *next;
  for (; next != pools.end(); ++next) {
    const Pool& pool = **next;
    if (pool.spare() >= count && pool.least >= last->least && pool.preference < last->preference) {
      last = *next;
    }
  }
  last->take += count;
}

/// Within a pod, the fewest hops come with the largest sum of squares of the nodes in each group.
/// Taking the largest groups whole gives that, except among groups that hold forced nodes; those
/// go through a knapsack. Counts here are of nodes beyond the pools' `least`.
struct Pod {
  Pod(std::span<Pool*> own, std::uint32_t count, Work& work) : pools(own), groups({}, 0) {
    std::ranges::sort(pools, [](const Pool* a, const Pool* b) {
      if (is_pinned(a) != is_pinned(b)) return is_pinned(a);
      if (a->least + a->most != b->least + b->most) return a->least + a->most > b->least + b->most;
      return std::tie(a->preference, a->cell) < std::tie(b->preference, b->cell);
    });
    Gain forced = 0;
    std::uint32_t free = 0;
    for (const Pool* pool : pools) {
      forced += pool->least;
      free += pool->spare();
      room += pool->preference.room;
      survivors += pool->survivors();
    }
    count = std::min(count, free);
    Work needed = 0;
    for (; pinned < pools.size() && is_pinned(pools[pinned]); ++pinned) {
      needed += Work{count} * std::min(count, pools[pinned]->spare());
    }
    if (needed > kPodWork || (pinned + 2) * (count + 1) > kPodCells) pinned = 0;
    work += pinned == 0 ? count : needed;
    groups = Knapsack(fill_in_order(pools.subspan(pinned), count), count);
    for (std::size_t i = 0; i < pinned; ++i) groups.push(fill_in_order(pools.subspan(i, 1), count));
    curve = groups.best();
    for (Gain nodes = 1; nodes <= spare(); ++nodes) {
      curve[nodes] += 2 * nodes * (2 * forced + nodes);
      density = std::max(density, static_cast<double>(curve[nodes]) / nodes);
    }
  }

  std::uint32_t spare() const { return curve.size() - 1; }

  /// The survivors among so many `nodes`, as take_in_order draws them.
  Gain survivors_in(std::uint32_t nodes) const {
    if (survivors == 0) return 0;
    Gain kept = 0;
    auto next = pools.begin();
    for (; (*next)->spare() < nodes; nodes -= (*next++)->spare()) kept += (*next)->survivors();
    std::uint32_t in_last = 0;
    for (; next != pools.end(); ++next) {
      if ((*next)->spare() >= nodes) in_last = std::max(in_last, (*next)->survivors());
    }
    return kept + std::min(in_last, nodes);
  }

  /// Draws `share` from the pools.
  void take() {
    for (std::size_t i = pinned; i-- > 0;) {
      const std::uint32_t more = groups.pop(share);
      pools[i]->take += more;
      share -= more;
    }
    take_in_order(pools.subspan(pinned), share);
  }

  /// The first `pinned` are stages of `groups`, after one stage for all the others.
  std::span<Pool*> pools;
  std::size_t pinned = 0;
  Knapsack groups;
  Curve curve;
  /// The best gain for each node at any share.
  double density = 0;
  float room = 0;
  std::uint32_t survivors = 0;
  std::uint32_t share = 0;
};

/// The densest pods whole, and the rest from the pod that makes the most of it.
Gain share_greedily(std::span<Pod> pods, std::uint32_t count) {
  for (Pod& pod : pods) pod.share = 0;
  Gain gain = 0;
  auto next = pods.begin();
  for (; next->spare() < count; ++next) {
    next->share = next->spare();
    gain += next->curve.back();
    count -= next->share;
  }
  Pod* last = &*next;
  for (; next != pods.end(); ++next) {
    if (next->spare() >= count && next->curve[count] > last->curve[count]) last = &*next;
  }
  last->share = count;
  return gain + last->curve[count];
}

/// No choice of so many nodes gains more. Two bounds hold: n nodes gain no more each than any share
/// of up to n does, and no more in all than if every pod gave its best density at any share.
std::vector<double> upper_bounds(std::span<const Pod> pods, std::uint32_t count) {
  std::vector<double> bound(count + 1);
  for (const Pod& pod : pods) {
    for (std::uint32_t share = 1; share <= std::min(pod.spare(), count); ++share) {
      bound[share] = std::max(bound[share], static_cast<double>(pod.curve[share]));
    }
  }
  double density = 0;
  double fluid = 0;
  std::uint32_t total = 0;
  for (const Pod& pod : pods) {
    for (std::uint32_t share = 0; share < pod.spare() && total < count; ++share) {
      ++total;
      fluid += pod.density;
      density = std::max(density, bound[total] / total);
      bound[total] = std::min(fluid, density * total);
    }
  }
  return bound;
}

/// Sets the pods' shares to the best. Where that would take too long, it leaves the greedy ones and
/// returns false.
bool share_exactly(std::span<Pod> pods, std::uint32_t count, Work& work) {
  const double reached = static_cast<double>(share_greedily(pods, count)) * (1 - 1e-9);
  const std::vector<double> bound = upper_bounds(pods, count);
  const Gain tie_limit = kTieScale / static_cast<Gain>(pods.size());
  const bool any_survivors = std::ranges::any_of(pods, &Pod::survivors);
  std::vector<Curve> options;
  Work needed = 0;
  for (const Pod& pod : pods) {
    Curve& own = options.emplace_back(std::min(pod.spare(), count) + 1, kBarred);
    own[0] = 0;
    for (std::uint32_t share = 1; share < own.size(); ++share) {
      if (static_cast<double>(pod.curve[share]) + bound[count - share] < reached) continue;
      own[share] = pod.curve[share] * kTieScale +
                   (any_survivors ? pod.survivors_in(share)
                                  : -std::min(static_cast<Gain>(pod.room), tie_limit));
      needed += count;
    }
    work += own.size();
  }
  if (needed > kTreeWork || (pods.size() + 1) * (count + 1) > kTreeCells) return false;
  work += needed;
  Knapsack knapsack({0}, count);
  std::size_t to_come = 0;
  for (const Curve& own : options) to_come += own.size() - 1;
  for (Curve& own : options) {
    to_come -= own.size() - 1;
    knapsack.push(std::move(own), count - std::min<std::size_t>(count, to_come));
  }
  for (auto pod = pods.rbegin(); pod != pods.rend(); ++pod) {
    pod->share = knapsack.pop(count);
    count -= pod->share;
  }
  return true;
}

void share_among(std::span<Pod> pods, std::uint32_t count, Work& work) {
  while (!share_exactly(pods, count, work)) {
    // Keep the greedy shares of about half the job, and try again with the rest.
    const std::uint32_t before = count;
    for (; count > before / 2 && pods.front().spare() < count; pods = pods.subspan(1)) {
      count -= pods.front().spare();
    }
    if (count == before) return;
  }
}

bool take_one_group(std::span<Pool> pools, std::uint32_t count) {
  Pool* best = nullptr;
  for (Pool& pool : pools) {
    if (pool.most >= count && (best == nullptr || pool.preference < best->preference)) best = &pool;
  }
  if (best != nullptr) best->take = count;
  return best != nullptr;
}

}  // namespace

void search_tree(Search& search, std::span<Pool> pools, std::uint32_t count) {
  std::uint32_t forced = 0;
  for (Pool& pool : pools) forced += pool.take = pool.least;
  search.work += pools.size();
  if (forced == count || (forced == 0 && take_one_group(pools, count))) return;
  count -= forced;
  std::vector<Pool*> sorted;
  sorted.reserve(pools.size());
  for (Pool& pool : pools) sorted.push_back(&pool);
  std::vector<Pod> pods;
  const auto pod_of = [&](const Pool* pool) { return search.cell_of(*pool).pod; };
  for_each_run(std::span(sorted), pod_of,
               [&](std::span<Pool*> own) { pods.emplace_back(own, count, search.work); });
  std::ranges::sort(pods, {}, [](const Pod& pod) {
    return std::tuple(-pod.density, pod.pools.front()->preference, pod.pools.front()->cell);
  });
  if (pods.size() == 1) {
    pods.front().share = count;
  } else {
    share_among(pods, count, search.work);
  }
  for (Pod& pod : pods) pod.take();
}

}  // namespace railyard::placing
