#include "topo/place/pod_fill.h"

#include <algorithm>
#include <tuple>

namespace railyard::placing {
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

}  // namespace railyard::placing
