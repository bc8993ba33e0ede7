// How traffic loads the fabric, and how much that slows a job.
#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "topo/place/cost.h"
#include "topo/place/search.h"

namespace railyard {

/// Links are numbered by the Placer that gave this.
struct LinkLoad {
  std::uint32_t link = 0;
  /// Whole megabits a second, so that what is added can be taken away exactly.
  std::int64_t mbps = 0;
};

/// A placement's rails are those that its ports are cabled to.
inline bool is_on_rails(const RailPort& port, RailMask rails) {
  return (rails & rail_bit(port.leaf ? port.cabled_rail : port.rail)) != 0;
}

class RunningTraffic {
 public:
  /// Replaces what was known of the job.
  void set(std::uint64_t job, std::vector<LinkLoad> loads);
  void erase(std::uint64_t job);

  /// For Request::others. It is valid until the next change.
  std::span<const std::int64_t> by_link() const { return by_link_; }

 private:
  std::unordered_map<std::uint64_t, std::vector<LinkLoad>> jobs_;
  std::vector<std::int64_t> by_link_;
};

namespace placing {

/// All the uplinks of one leaf, of the spines that join some leaves, and so on up the tiers. A flow
/// crosses those that have just one of its ends below them, whatever its route.
struct Bottleneck {
  /// What it carries up and down before its weakest part is full. A switch spreads traffic evenly
  /// over its cables, and does not know that a later switch has lost some.
  double up_gbps = 0;
  double down_gbps = 0;
  /// The most that any of its tier and fabric has, which stands for its rate when it is sound.
  double sound_gbps = 0;
  /// Its cables, their mean rate, and the HCA ports below it. All are 0 for an Inlet.
  std::uint32_t cables = 0;
  double cable_gbps = 0;
  std::uint32_t hcas = 0;
  /// The other groups or pods that it leads to.
  std::uint32_t peers = 0;
};

/// A leaf's cables to one column, which is a set of spines that are joined above the leaves.
/// Traffic comes down from the column into which its first leaf sent it.
struct Inlet {
  std::uint32_t column = 0;
  std::uint32_t cables = 0;
  /// Where the leaf has lost uplinks, its position in Bottlenecks::all(). It is used only downward.
  std::uint32_t bottleneck = 0;
};

enum class Routes : std::uint8_t {
  /// Traffic spreads evenly over a bottleneck's cables.
  Adaptive,
  /// Each destination has one route, the same on every rail. On a regular tree, a subnet manager
  /// gives those that are below one bottleneck different cables, as far as there are enough.
  ByDestination,
  /// Each flow takes any one cable, as under ECMP.
  Hashed,
};

/// Under adaptive routing, only those with less capacity than the HCAs below them, so a
/// non-blocking fabric has none.
class Bottlenecks {
 public:
  static constexpr std::uint32_t kNone = UINT32_MAX;

  /// `routing` overrides the map's. Where neither is known it is adaptive, which promises the
  /// least.
  Bottlenecks(const RailMap& map, Routing routing);

  Routes routes() const { return routes_; }
  /// None has less capacity than another of its tier and fabric.
  bool is_regular() const { return is_regular_; }
  std::span<const Bottleneck> all() const { return all_; }
  /// For each tier that has any, from the leaves up, a position in all() or kNone.
  std::span<const std::uint32_t> above(SwitchId leaf) const {
    return std::span(above_).subspan(index_of(leaf) * tiers_, tiers_);
  }
  /// Empty unless the leaf has lost uplinks, and has several columns.
  std::span<const Inlet> inlets(SwitchId leaf) const {
    const std::span<const Inlet> all = inlets_[index_of(leaf)];
    return all.empty() || all[0].bottleneck == kNone ? all.first(0) : all;
  }
  /// The cables of a leaf to the column of another's inlet.
  std::uint32_t cables_toward(SwitchId leaf, const Inlet& inlet) const;

 private:
  void add_inlets(const RailMap& map, std::span<const std::uint32_t> of_leaf);

  Routes routes_ = Routes::Adaptive;
  bool is_regular_ = true;
  std::vector<Bottleneck> all_;
  /// By SwitchId, and then in the order of their columns.
  std::vector<std::vector<Inlet>> inlets_;
  std::size_t tiers_ = 0;
  std::vector<std::uint32_t> above_;
};

struct LinkLoss {
  /// As in Loss.
  double congestion = 0;
  double rails = 0;
  /// The groups below the bottlenecks that hold the job up the most.
  std::vector<GroupId> held_up;
};

// The two functions that follow take a measured placement, with its tasks in the order of its
// nodes.

LinkLoss predict_link_loss(const Bottlenecks& bottlenecks, const Ideals& ideals,
                           const Problem& problem, const Placement& tasks);

/// As Cost::between_domains. The nodes of a ring that share a domain pool their HCAs, so the
/// smallest piece sets the pace. In an all-to-all, what goes to a peer in the same domain stays on
/// NVLink.
double time_between_domains(const Geometry& geometry, const Request& request,
                            const Placement& tasks);

/// The job on the nodes of its ideal, in rank order.
Placement ideal_tasks(const Geometry& geometry, const Request& request, const Ideal& ideal);

/// Flows of one size that take one of a bottleneck's cables by chance.
struct ChanceFlows {
  /// How many of them are the job's, and count as drawing by themselves.
  double own = 0;
  /// The flows that may take the same cable as one of them, the chance that each does, and the
  /// share of those that are the job's too.
  double rivals = 0;
  double chance = 0;
  double own_share = 0;
  /// What one takes with a cable to itself.
  double time = 0;
};

/// The expected time of the slowest flow, or `least` if that is more.
double expected_slowest(std::span<const ChanceFlows> flows, double least);

/// What the job sends through the bottlenecks, with its tasks in the order of its nodes.
std::vector<LinkLoad> link_loads(const Bottlenecks& bottlenecks, const Geometry& geometry,
                                 const ParallelLayout* layout, const Placement& tasks);

}  // namespace placing
}  // namespace railyard
