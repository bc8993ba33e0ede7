#include "topo/place/tree_search.h"

#include <algorithm>
#include <tuple>

namespace railyard::placing {

Knapsack::Knapsack(std::size_t cells, std::size_t stages) : table_(cells) {
  curves_.reserve(stages);
}

void Knapsack::reset(std::uint32_t total) {
  width_ = total + std::size_t{1};
  reach_ = 0;
  curves_.clear();
  std::fill_n(table_.begin(), width_, kBarred);
  table_[0] = 0;
}

void Knapsack::push(std::span<const Gain> curve) {
  const Gain* before = best().data();
  curves_.push_back(curve);
  Gain* after = &table_[curves_.size() * width_];
  std::fill_n(after, width_, kBarred);
  const std::size_t options = std::min(curve.size(), width_);
  for (std::size_t take = 0; take < options; ++take) {
    const Gain gain = curve[take];
    if (gain == kBarred) continue;
    const std::size_t totals = std::min(reach_ + 1, width_ - take);
    for (std::size_t total = 0; total < totals; ++total) {
      after[total + take] = std::max(after[total + take], before[total] + gain);
    }
  }
  reach_ = std::min(reach_ + options - 1, width_ - 1);
  std::replace_if(
      after, after + width_, [](Gain gain) { return gain < kBarred / 2; }, kBarred);
}

std::uint32_t Knapsack::pop(std::uint32_t total) {
  const Gain wanted = best()[total];
  const std::span<const Gain> curve = curves_.back();
  curves_.pop_back();
  std::uint32_t take = 0;
  while (take < total && take + 1 < curve.size() && best()[total - take] + curve[take] != wanted) {
    ++take;
  }
  return take;
}

namespace {

constexpr std::size_t kPodCells = 1U << 17;
constexpr Work kPodWork = 1U << 20;

bool is_pinned(const Pool& pool) { return pool.least > 0 && pool.spare() > 0; }

/// The gains of filling the pools one after another, as far as they and `curve` reach.
std::span<const Gain> fill_in_order(std::span<Pool* const> pools, std::span<Gain> curve) {
  std::size_t count = 0;
  curve[0] = 0;
  for (const Pool* pool : pools) {
    for (Gain held = pool->least; held < pool->most && count + 1 < curve.size(); ++held, ++count) {
      curve[count + 1] = curve[count] + 2 * held + 1;
    }
  }
  return curve.first(count + 1);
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

}  // namespace

PodFill::PodFill(std::size_t nodes, std::size_t pools)
    : knapsack_(std::min(kPodCells, (nodes + 1) * (pools + 2)), pools + 1),
      curves_(nodes + pools + 1) {}

void PodFill::arrange(std::span<Pool*> pools) {
  std::sort(pools.begin(), pools.end(), [](const Pool* a, const Pool* b) {
    if (is_pinned(*a) != is_pinned(*b)) return is_pinned(*a);
    if (a->least + a->most != b->least + b->most) return a->least + a->most > b->least + b->most;
    return std::tie(a->preference, a->cell) < std::tie(b->preference, b->cell);
  });
}

Work PodFill::load(std::span<Pool* const> pools, std::uint32_t count) {
  pinned_ = 0;
  Work work = 0;
  for (; pinned_ < pools.size() && is_pinned(*pools[pinned_]); ++pinned_) {
    work += Work{count} * std::min(count, pools[pinned_]->spare());
  }
  if (work > kPodWork || !knapsack_.fits(pinned_ + 1, count)) pinned_ = 0;
  if (pinned_ == 0) return count;

  knapsack_.reset(count);
  std::span<Gain> room = curves_;
  const auto push = [&](std::span<Pool* const> stage) {
    const auto curve = fill_in_order(stage, room.first(std::min(room.size(), count + 1UL)));
    knapsack_.push(curve);
    room = room.subspan(curve.size());
  };
  push(pools.subspan(pinned_));
  for (std::size_t i = 0; i < pinned_; ++i) push(pools.subspan(i, 1));
  return work;
}

Work PodFill::gains(std::span<Pool* const> pools, std::span<Gain> curve) {
  const Work work = load(pools, curve.size() - 1);
  if (pinned_ == 0) {
    fill_in_order(pools, curve);
  } else {
    std::copy_n(knapsack_.best().begin(), curve.size(), curve.begin());
  }
  return work;
}

Work PodFill::assign(std::span<Pool* const> pools, std::uint32_t count) {
  for (Pool* pool : pools) pool->take = pool->least;
  const Work work = load(pools, count);
  for (std::size_t i = pinned_; i-- > 0;) {
    const std::uint32_t more = knapsack_.pop(count);
    pools[i]->take += more;
    count -= more;
  }
  take_in_order(pools.subspan(pinned_), count);
  return work;
}

namespace {

constexpr std::size_t kTreeCells = 1U << 19;
constexpr Work kTreeWork = 1U << 24;
/// Gains are multiplied by this, so that the room in the pods in use can settle ties.
constexpr Gain kTieScale = 1U << 17;

}  // namespace

TreeSearch::TreeSearch(std::size_t nodes, std::size_t pools, std::size_t pods)
    : fill_(nodes, pools),
      knapsack_(pods > 1 ? std::min(kTreeCells, (nodes + 1) * (pods + 1)) : 0, pods),
      curves_(nodes + pods),
      options_(nodes + pods),
      bound_(nodes + 1) {
  pools_.reserve(pools);
  pods_.reserve(pods);
}

Work TreeSearch::solve(std::span<Pool> pools, std::uint32_t count) {
  std::uint32_t forced = 0;
  for (Pool& pool : pools) {
    pool.take = pool.least;
    forced += pool.least;
  }
  Work work = pools.size();
  if (forced == count || (forced == 0 && take_one_group(pools, count))) return work;
  count -= forced;
  list_pods(pools);
  if (pods_.size() == 1) {
    pods_.front().share = count;
  } else {
    work += draw_curves(count);
    work += share(count);
  }
  for (const Pod& pod : pods_) {
    if (pod.share > 0) work += fill_.assign(pod.pools, pod.share);
  }
  return work;
}

bool TreeSearch::take_one_group(std::span<Pool> pools, std::uint32_t count) {
  Pool* best = nullptr;
  for (Pool& pool : pools) {
    if (pool.most >= count && (best == nullptr || pool.preference < best->preference)) best = &pool;
  }
  if (best != nullptr) best->take = count;
  return best != nullptr;
}

void TreeSearch::list_pods(std::span<Pool> pools) {
  pools_.clear();
  pods_.clear();
  for (Pool& pool : pools) pools_.push_back(&pool);
  for (auto begin = pools_.begin(); begin != pools_.end();) {
    const std::uint32_t id = (*begin)->pod;
    const auto end = std::find_if(begin, pools_.end(), [&](Pool* pool) { return pool->pod != id; });
    Pod& pod = pods_.emplace_back(Pod{.pools = {begin, end}});
    PodFill::arrange(pod.pools);
    pod.preference = pod.pools.front()->preference;
    for (const Pool* pool : pod.pools) pod.room += pool->preference.room;
    begin = end;
  }
}

Work TreeSearch::draw_curves(std::uint32_t count) {
  Work work = 0;
  std::span<Gain> room = curves_;
  for (Pod& pod : pods_) {
    Gain forced = 0;
    std::uint32_t spare = 0;
    for (const Pool* pool : pod.pools) {
      forced += pool->least;
      spare += pool->spare();
    }
    pod.curve = room.first(std::min(spare, count) + 1);
    room = room.subspan(pod.curve.size());
    work += fill_.gains(pod.pools, pod.curve);
    for (Gain share = 1; share <= pod.spare(); ++share) {
      pod.curve[share] += 2 * share * (2 * forced + share);
      pod.density = std::max(pod.density, static_cast<double>(pod.curve[share]) / share);
    }
  }
  std::sort(pods_.begin(), pods_.end(), [](const Pod& a, const Pod& b) {
    return std::tie(b.density, a.preference, a.pools.front()->cell) <
           std::tie(a.density, b.preference, b.pools.front()->cell);
  });
  return work;
}

/// The densest pods whole, and the rest from the pod that makes the most of it.
Gain TreeSearch::share_greedily(std::span<Pod> pods, std::uint32_t count) {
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

// Two bounds hold: n nodes gain no more each than any share of up to n does, and no more in all
// than if every pod gave its best density at any share.
void TreeSearch::bound_gains(std::span<const Pod> pods, std::uint32_t count) {
  std::fill_n(bound_.begin(), count + 1, 0);
  for (const Pod& pod : pods) {
    for (std::uint32_t share = 1; share <= std::min(pod.spare(), count); ++share) {
      bound_[share] = std::max(bound_[share], static_cast<double>(pod.curve[share]));
    }
  }
  double density = 0;
  double fluid = 0;
  std::uint32_t total = 0;
  for (const Pod& pod : pods) {
    for (std::uint32_t share = 0; share < pod.spare() && total < count; ++share) {
      ++total;
      fluid += pod.density;
      density = std::max(density, bound_[total] / total);
      bound_[total] = std::min(fluid, density * total);
    }
  }
}

/// Fills `options_`, and returns the work that the knapsack would take.
Work TreeSearch::strike_out(std::span<const Pod> pods, std::uint32_t count, Gain reached) {
  bound_gains(pods, count);
  const double needed = static_cast<double>(reached) * (1 - 1e-9);
  const Gain tie_limit = kTieScale / static_cast<Gain>(pods.size());
  Work options = 0;
  for (const Pod& pod : pods) {
    Gain* option = &options_[pod.curve.data() - curves_.data()];
    option[0] = 0;
    for (std::uint32_t share = 1; share <= std::min(pod.spare(), count); ++share) {
      const bool hopeful = static_cast<double>(pod.curve[share]) + bound_[count - share] >= needed;
      option[share] =
          hopeful ? pod.curve[share] * kTieScale - std::min(static_cast<Gain>(pod.room), tie_limit)
                  : kBarred;
      options += hopeful ? 1 : 0;
    }
  }
  return options * count;
}

void TreeSearch::share_exactly(std::span<Pod> pods, std::uint32_t count) {
  knapsack_.reset(count);
  for (const Pod& pod : pods) {
    knapsack_.push({&options_[pod.curve.data() - curves_.data()], pod.curve.size()});
  }
  for (auto pod = pods.rbegin(); pod != pods.rend(); ++pod) {
    pod->share = knapsack_.pop(count);
    count -= pod->share;
  }
}

Work TreeSearch::share(std::uint32_t count) {
  Work work = 0;
  for (std::span<Pod> open = pods_;;) {
    const Work needed = strike_out(open, count, share_greedily(open, count));
    work += curves_.size();
    if (needed <= kTreeWork && knapsack_.fits(open.size(), count)) {
      share_exactly(open, count);
      return work + needed;
    }
    // Keep the greedy shares of about half the job, and try again with the rest.
    const std::uint32_t before = count;
    while (count > before / 2 && open.front().spare() < count) {
      count -= open.front().spare();
      open = open.subspan(1);
    }
    if (count == before) return work;
  }
}

}  // namespace railyard::placing
