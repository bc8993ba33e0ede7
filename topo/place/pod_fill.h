// The best use of one pod's groups, for every number of nodes.
#pragma once

#include <span>
#include <vector>

#include "topo/place/knapsack.h"
#include "topo/place/pool.h"

namespace railyard::placing {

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

}  // namespace railyard::placing
