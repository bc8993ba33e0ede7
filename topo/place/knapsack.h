// The best way to reach an exact total by taking one option from each of several stages.
#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

namespace railyard::placing {

/// A curve gives the gain of taking 0, 1, 2, ... items, or kBarred.
using Gain = std::int64_t;
inline constexpr Gain kBarred = std::numeric_limits<Gain>::min() / 4;

class Knapsack {
 public:
  /// It never holds more than `cells` partial results, nor `stages` stages.
  Knapsack(std::size_t cells, std::size_t stages);

  bool fits(std::size_t stages, std::uint32_t total) const {
    return (stages + 1) * (total + std::size_t{1}) <= table_.size();
  }
  /// Starts over, for totals up to `total`.
  void reset(std::uint32_t total);
  /// `curve` must stay as it is until the stage is popped.
  void push(std::span<const Gain> curve);
  /// The best gain of each total over the stages so far.
  std::span<const Gain> best() const { return row(curves_.size()); }
  /// Removes the last stage and says how much it gives to the best way of reaching `total`.
  /// Earlier stages win ties.
  std::uint32_t pop(std::uint32_t total);

 private:
  std::span<const Gain> row(std::size_t stages) const { return {&table_[stages * width_], width_}; }

  std::size_t width_ = 1;
  /// The largest total that the stages so far can reach.
  std::size_t reach_ = 0;
  std::vector<Gain> table_;
  std::vector<std::span<const Gain>> curves_;
};

}  // namespace railyard::placing
