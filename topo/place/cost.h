// What the placement engine answers: nodes and GPUs, and what they cost.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "topo/base/bits.h"
#include "topo/model/ids.h"
#include "topo/model/map_queries.h"
#include "topo/model/rail_map.h"

namespace railyard {

/// Hop counts closer than this are equal.
inline constexpr double kHopTolerance = 1e-9;

inline double excess_hops(double hops, double ideal) {
  return hops > ideal + kHopTolerance ? hops - ideal : 0;
}

/// What published measurements give for crossing switches where no link is short of capacity, as
/// shares of run time: with every pair of nodes a spine apart, and with every pair in different
/// pods.
inline constexpr double kLossAcrossSpines = 0.003;
inline constexpr double kLossAcrossPods = 0.02;

/// The shares of its run time that a job loses against an ideal placement, by cause.
struct Loss {
  /// Hops, as far as congestion does not account for them.
  double distance = 0;
  /// Uplinks that are too few, lost or shared, and flows that collide under static routes.
  double congestion = 0;
  /// Sick and misaligned rails, and sick NVLink.
  double rails = 0;
  /// Being split over NVLink domains.
  double nvlink = 0;

  double total() const { return distance + congestion + rails + nvlink; }
  bool operator==(const Loss&) const = default;
};

/// Each cause's name in JSON.
inline constexpr std::array<std::pair<const char*, double Loss::*>, 4> kLossCauses{
    {{"distance", &Loss::distance},
     {"congestion", &Loss::congestion},
     {"rails", &Loss::rails},
     {"nvlink", &Loss::nvlink}}};

struct Cost {
  /// Mean hops over all pairs of nodes and the rails in use, along the cables as they really run.
  double pair_hops = 0;
  /// The same over consecutive ranks, the last and the first included.
  double ring_hops = 0;
  /// The least pair hops that the job could have on the nodes that it may use, were they idle
  /// and sound.
  double ideal_pair_hops = 0;
  std::uint32_t groups = 0;
  std::uint32_t pods = 0;
  /// In a multi-node job, the nodes on which a rail in use is not healthy.
  std::uint32_t unhealthy_nodes = 0;
  /// Every node gives GPUs on the same rails.
  bool aligned = true;
  /// No node gives GPUs of several NVLink islands where one island is large enough.
  bool within_nvlink = true;
  /// The NVLink domains that it spans, and the fewest that it could. Both are 0 if any node is in
  /// none, since NCCL then uses no NVLink between nodes at all.
  std::uint32_t domains = 0;
  std::uint32_t ideal_domains = 0;
  /// With a parallel layout, the mean hops between the farthest nodes in each group of its heaviest
  /// dimension, and the least that it could be. A group counts 0 on one set of leaves, 1 in one
  /// pod, and otherwise 3.
  double spread = 0;
  double ideal_spread = 0;
  /// For a job in NVLink domains, the share of its run time that it spends sending between them,
  /// and the least that it could.
  double between_domains = 0;
  double ideal_between_domains = 0;
  Loss loss;
  /// Run time over that on an ideal placement, by a model: 1 + loss.total(). It is 0 where none was
  /// predicted, and an old verdict has it without `loss`.
  double slowdown = 0;

  double excess() const { return excess_hops(pair_hops, ideal_pair_hops); }
  bool exceeds_ideal() const {
    return excess() > 0 || domains > ideal_domains || excess_hops(spread, ideal_spread) > 0 ||
           loss.nvlink > 0;
  }
  /// Takes the ideal of `other`, a cost of the same job, as far as this one does not beat it.
  void hold_to(const Cost& other) {
    ideal_pair_hops = std::min(other.ideal_pair_hops, pair_hops);
    ideal_spread = std::min(other.ideal_spread, spread);
    ideal_domains = other.ideal_domains == 0 ? domains : std::min(other.ideal_domains, domains);
    ideal_between_domains = std::min(other.ideal_between_domains, between_domains);
    price();
  }
  /// Works out the losses that follow from the ideals, and the slowdown.
  void price() {
    const double per_hop = pods > 1 ? kLossAcrossPods / kHopsBetweenPods : kLossAcrossSpines;
    const double hops = domains == 1 ? 0 : std::max(excess(), excess_hops(spread, ideal_spread));
    loss.distance = std::max(0.0, per_hop * hops - loss.congestion);
    loss.nvlink = excess_hops(between_domains, ideal_between_domains);
    slowdown = 1 + loss.total();
  }
};

/// A usable node that a multi-node job did not get, with the rail that counts against it.
struct Avoided {
  NodeId node{};
  RailId rail{};
  /// Ok when the fault is the cabling: the port leads to another rail's or group's leaf.
  Health health = Health::Ok;
  /// The fault is in its NVLink, and `rail` means nothing.
  bool nvlink = false;
  /// The rail works, but its faults keep returning.
  bool recurring = false;
  bool operator==(const Avoided&) const = default;
};

/// errors, slow, dead, down, miscabled, nvlink or recurring.
inline std::string fault_word(const Avoided& avoided) {
  if (avoided.nvlink) return "nvlink";
  if (avoided.recurring) return "recurring";
  return avoided.health == Health::Ok ? "miscabled" : to_string(avoided.health);
}

inline constexpr std::size_t kMaxAvoided = 16;

struct Placement {
  /// In rank order.
  std::vector<NodeId> nodes;
  /// The GPUs of each of `nodes`. Where a caller leaves this empty, the job has whole nodes.
  std::vector<GpuMask> gpus;
  /// So many of `nodes`, the last, are spare. `rails` and `cost` are those of the others.
  std::uint32_t spares = 0;
  /// The rails that those GPUs are cabled to. All rails for whole nodes and for no GPUs.
  RailMask rails = 0;
  Cost cost;
  /// At most kMaxAvoided, those in the job's own groups first.
  std::vector<Avoided> avoided;
  /// How many there are in all.
  std::uint32_t avoided_count = 0;
  /// It costs more than a placement on cables or nodes whose faults keep returning. No job waits to
  /// make up for that.
  bool is_detour = false;

  std::uint32_t working() const { return nodes.size() - spares; }
  std::uint64_t gpu_count() const {
    std::uint64_t count = 0;
    for (const GpuMask mask : gpus) count += count_bits(mask);
    return count;
  }
};

}  // namespace railyard
