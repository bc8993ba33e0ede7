// The least pair hops on a fabric of groups in pods.
#pragma once

#include <span>
#include <vector>

#include "topo/place/knapsack.h"
#include "topo/place/pod_fill.h"
#include "topo/place/pool.h"

namespace railyard::placing {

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
