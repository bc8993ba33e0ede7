#include "topo/place/knapsack.h"

#include <algorithm>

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

}  // namespace railyard::placing
