// Which of two placements is better. The search, strict jobs, preemption and the shadow report all
// go by this.
#pragma once

#include <cmath>
#include <compare>
#include <cstdint>

#include "topo/model/rail_map.h"
#include "topo/place/cost.h"

namespace railyard {

/// How well one node serves a multi-node job. The smaller is better.
struct Grade {
  Health health = Health::Ok;
  /// Its GPUs would be in several NVLink islands, although one island is large enough.
  bool split = false;

  /// The same order as a number below kRanks.
  constexpr std::uint8_t rank() const { return 2 * static_cast<int>(health) + (split ? 1 : 0); }
  static constexpr std::uint8_t kRanks = 2 * (static_cast<int>(Health::Down) + 1);
};

/// Orders the groups or NVLink domains that give equal hops. The smaller goes first.
struct Preference {
  /// Idle nodes that a part-node job would have to break into.
  std::uint32_t broken = 0;
  /// Less the survivors of a requeued job's last run that it has.
  std::int32_t newness = 0;
  /// A requeued job had none of its nodes, alive or not.
  bool foreign = false;
  /// The group's idle nodes, and a part of each one that falls idle before this job ends. Taking
  /// from the smallest block that will do keeps large ones whole. One that a queued job is planned
  /// on counts as the largest.
  float room = 0;
  /// How differently from this job the group's running jobs end.
  float mismatch = 0;
  /// Less the spare uplink capacity, in Gb/s.
  float crowding = 0;
  auto operator<=>(const Preference&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// The order of preference, member by member. The smallest wins.
struct Objective {
  bool exceeds_group_limit = false;
  std::uint32_t missing_nodes = 0;
  std::uint32_t weight = 0;
  /// A one-node job counts ill health in its favor.
  std::int64_t ill_health = 0;
  /// As in Split. Both are 0 on a cluster without NVLink domains.
  std::uint32_t domains = 0;
  bool unaligned = false;
  std::uint32_t split_nodes = 0;
  std::uint64_t unevenness = 0;
  double spread = 0;
  double pair_hops = 0;
  std::uint32_t idle_nodes_taken = 0;
  /// Of a requeued job's nodes, those that are no survivors of its last run, and those outside that
  /// run's NVLink domains or groups.
  std::uint32_t newcomers = 0;
  std::uint32_t foreigners = 0;
  float waste = 0;
  Preference groups;
  auto operator<=>(const Objective&) const = default;  // NOLINT(modernize-use-nullptr)

  void add(Grade node) {
    ill_health += static_cast<std::int64_t>(node.health);
    split_nodes += node.split ? 1 : 0;
  }

  /// The members that no slowdown can make up for.
  Objective above_hops() const {
    Objective above = *this;
    above.pair_hops = above.waste = above.idle_nodes_taken = above.newcomers = above.foreigners = 0;
    above.groups = {};
    return above;
  }

  /// How far it is from an ideal placement, in pair hops. Packing is worth none.
  double shortfall(double ideal_pair_hops) const {
    constexpr double kUnalignedHops = 1;
    constexpr double kUnhealthyHops = 3;
    return excess_hops(pair_hops, ideal_pair_hops) + (unaligned ? kUnalignedHops : 0) +
           (ill_health > 0 ? kUnhealthyHops : 0);
  }
};

/// The members that a Cost tells of, for comparing placements of one job. `gpu_nodes` counts the
/// nodes on which the job has GPUs: with no NVLink between them, each is a domain of its own.
inline Objective objective_of(const Cost& cost, std::uint32_t gpu_nodes) {
  const auto rounded = [](double hops) { return std::round(hops / kHopTolerance) * kHopTolerance; };
  return {.ill_health = cost.unhealthy_nodes,
          .domains = cost.domains == 0 ? gpu_nodes : cost.domains,
          .unaligned = !cost.aligned,
          .split_nodes = cost.within_nvlink ? 0U : 1U,
          .spread = rounded(cost.spread),
          .pair_hops = rounded(cost.pair_hops)};
}

/// All that is short of the ideal, in pair hops. A site's WaitFactor is the price of one.
inline double shortfall(const Cost& cost) {
  // Two NVLink domains in place of one count as one hop. At three, replays on racks had a few more
  // jobs in one rack, but a fifth more waiting than stock Slurm.
  constexpr double kHopsOfAllNvlink = 2;
  const double kept =
      cost.domains > cost.ideal_domains ? 1.0 * cost.ideal_domains / cost.domains : 1;
  return objective_of(cost, 0).shortfall(cost.ideal_pair_hops) + kHopsOfAllNvlink * (1 - kept) +
         excess_hops(cost.spread, cost.ideal_spread);
}

inline bool is_ideal(const Cost& cost) { return shortfall(cost) == 0; }

}  // namespace railyard
