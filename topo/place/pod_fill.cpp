#include "topo/place/pod_fill.h"

#include <algorithm>
#include <tuple>

namespace railyard::placing {
namespace {

constexpr std::size_t kPodCells = 1U << 17;
constexpr Work kPodWork = 1U << 20;

bool is_pinned(const Lot& lot) { return lot.least > 0 && lot.spare() > 0; }

/// The gains of filling the lots one after another, as far as they and `curve` reach.
std::span<const Gain> fill_in_order(std::span<Lot* const> lots, std::span<Gain> curve) {
  std::size_t count = 0;
  curve[0] = 0;
  for (const Lot* lot : lots) {
    for (Gain held = lot->least; held < lot->most && count + 1 < curve.size(); ++held, ++count) {
      curve[count + 1] = curve[count] + 2 * held + 1;
    }
  }
  return curve.first(count + 1);
}

/// Whole lots in order, and what remains from the most preferred lot that serves as well.
void take_in_order(std::span<Lot* const> lots, std::uint32_t count) {
  auto next = lots.begin();
  for (; count > 0 && (*next)->spare() < count; ++next) {
    (*next)->take = (*next)->most;
    count -= (*next)->spare();
  }
  if (count == 0) return;
  Lot* last = *next;
  for (; next != lots.end(); ++next) {
    const Lot& lot = **next;
    if (lot.spare() >= count && lot.least >= last->least && lot.preference < last->preference) {
      last = *next;
    }
  }
  last->take += count;
}

}  // namespace

PodFill::PodFill(std::size_t nodes, std::size_t lots)
    : knapsack_(std::min(kPodCells, (nodes + 1) * (lots + 2)), lots + 1),
      curves_(nodes + lots + 1) {}

void PodFill::arrange(std::span<Lot*> lots) {
  std::sort(lots.begin(), lots.end(), [](const Lot* a, const Lot* b) {
    if (is_pinned(*a) != is_pinned(*b)) return is_pinned(*a);
    if (a->least + a->most != b->least + b->most) return a->least + a->most > b->least + b->most;
    return std::tie(a->preference, a->site) < std::tie(b->preference, b->site);
  });
}

Work PodFill::load(std::span<Lot* const> lots, std::uint32_t count) {
  pinned_ = 0;
  Work work = 0;
  for (; pinned_ < lots.size() && is_pinned(*lots[pinned_]); ++pinned_) {
    work += Work{count} * std::min(count, lots[pinned_]->spare());
  }
  if (work > kPodWork || !knapsack_.fits(pinned_ + 1, count)) pinned_ = 0;
  if (pinned_ == 0) return count;

  knapsack_.reset(count);
  std::span<Gain> room = curves_;
  const auto push = [&](std::span<Lot* const> stage) {
    const auto curve = fill_in_order(stage, room.first(std::min(room.size(), count + 1UL)));
    knapsack_.push(curve);
    room = room.subspan(curve.size());
  };
  push(lots.subspan(pinned_));
  for (std::size_t i = 0; i < pinned_; ++i) push(lots.subspan(i, 1));
  return work;
}

Work PodFill::gains(std::span<Lot* const> lots, std::span<Gain> curve) {
  const Work work = load(lots, curve.size() - 1);
  if (pinned_ == 0) {
    fill_in_order(lots, curve);
  } else {
    std::copy_n(knapsack_.best().begin(), curve.size(), curve.begin());
  }
  return work;
}

Work PodFill::assign(std::span<Lot* const> lots, std::uint32_t count) {
  for (Lot* lot : lots) lot->take = lot->least;
  const Work work = load(lots, count);
  for (std::size_t i = pinned_; i-- > 0;) {
    const std::uint32_t more = knapsack_.pop(count);
    lots[i]->take += more;
    count -= more;
  }
  take_in_order(lots.subspan(pinned_), count);
  return work;
}

}  // namespace railyard::placing
