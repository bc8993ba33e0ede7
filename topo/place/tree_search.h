// The least pair hops on a fabric of groups in pods.
#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "topo/place/geometry.h"

namespace railyard::placing {

// The best way to reach an exact total by taking one option from each of several stages.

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

// The best use of one pod's groups, for every number of nodes.

/// Within a pod, the fewest hops come with the largest sum of squares of the nodes in each group.
/// Taking the largest groups whole gives that, except among groups that hold forced nodes; those
/// go through a knapsack. Counts here are of nodes beyond the pools' `least`.
class PodFill {
 public:
  PodFill(std::size_t nodes, std::size_t pools);

  /// Puts a pod's pools in the order that the other two functions need.
  static void arrange(std::span<Pool*> pools);
  /// Sets `curve[n]` to the most that n nodes add to the sum of squares. The pools must have at
  /// least `curve.size() - 1` to spare.
  Work gains(std::span<Pool* const> pools, std::span<Gain> curve);
  /// Sets `take` of each pool.
  Work assign(std::span<Pool* const> pools, std::uint32_t count);

 private:
  Work load(std::span<Pool* const> pools, std::uint32_t count);

  Knapsack knapsack_;
  std::vector<Gain> curves_;
  /// The first so many pools are in the knapsack, after one stage for all the others.
  std::size_t pinned_ = 0;
};

/// With g nodes in each group and p in each pod, pair hops fall as sum(g^2) + 2 sum(p^2) rises.
/// PodFill gives each pod's curve, bounds strike out the shares that cannot be part of the optimum,
/// and a knapsack over the pods finds it.
///
/// The result is exact unless that knapsack would take over 2^24 steps, which needs the job's nodes
/// times the free nodes to be more than that. Then the densest pods are taken whole until it fits.
class TreeSearch {
 public:
  TreeSearch(std::size_t nodes, std::size_t pools, std::size_t pods);

  /// `pools` are one for each group, with those of a pod together. Sets their `take` to a total of
  /// `count`, which must lie between the totals of `least` and `most`.
  Work solve(std::span<Pool> pools, std::uint32_t count);

 private:
  struct Pod {
    std::span<Pool*> pools;
    /// The gain of so many nodes beyond the forced ones.
    std::span<Gain> curve;
    /// The best gain for each node at any share.
    double density = 0;
    float room = 0;
    Preference preference;
    std::uint32_t share = 0;

    std::uint32_t spare() const { return curve.size() - 1; }
  };

  static bool take_one_group(std::span<Pool> pools, std::uint32_t count);
  void list_pods(std::span<Pool> pools);
  Work draw_curves(std::uint32_t count);
  static Gain share_greedily(std::span<Pod> pods, std::uint32_t count);
  void bound_gains(std::span<const Pod> pods, std::uint32_t count);
  Work strike_out(std::span<const Pod> pods, std::uint32_t count, Gain reached);
  void share_exactly(std::span<Pod> pods, std::uint32_t count);
  Work share(std::uint32_t count);

  PodFill fill_;
  Knapsack knapsack_;
  std::vector<Pool*> pools_;
  std::vector<Pod> pods_;
  std::vector<Gain> curves_;
  /// Parallel to `curves_`: what is left of them after striking out, with ties weighed in.
  std::vector<Gain> options_;
  /// No choice of so many nodes gains more.
  std::vector<double> bound_;
};

}  // namespace railyard::placing
