// How traffic loads the fabric, and how much that slows a job.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "topo/model/parallel_layout.h"
#include "topo/model/rail_map.h"
#include "topo/place/cost.h"
#include "topo/place/gpus.h"
#include "topo/place/layout.h"
#include "topo/place/request.h"
#include "topo/place/running_traffic.h"

namespace railyard::placing {

// The places in a fabric where traffic can exceed the cables.

/// All the uplinks of one leaf, of the spines that join some leaves, and so on up the tiers. A flow
/// crosses those that have just one of its ends below them, whatever its route.
struct Bottleneck {
  /// What it carries up and down before its weakest part is full. A switch spreads traffic evenly
  /// over its cables, and does not know that a later switch has lost some.
  double up_gbps = 0;
  double down_gbps = 0;
  /// The most that any of its tier and fabric has, which stands for its rate when it is sound.
  double sound_gbps = 0;
};

/// A leaf's cables to one column, which is a set of spines that are joined above the leaves.
/// Traffic comes down from the column into which its first leaf sent it.
struct Inlet {
  std::uint32_t column = 0;
  std::uint32_t cables = 0;
  /// Where the leaf has lost uplinks, its position in Bottlenecks::all(). It is used only downward.
  std::uint32_t bottleneck = 0;
};

/// Only those with less capacity than the HCAs below them, so a non-blocking fabric has none.
class Bottlenecks {
 public:
  static constexpr std::uint32_t kNone = UINT32_MAX;

  explicit Bottlenecks(const RailMap& map);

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

  std::vector<Bottleneck> all_;
  /// By SwitchId, and then in the order of their columns.
  std::vector<std::vector<Inlet>> inlets_;
  std::size_t tiers_ = 0;
  std::vector<std::uint32_t> above_;
};

// The load that one job puts on its HCAs and on the fabric's bottlenecks.

/// Every HCA of the job sends at its full rate, to the HCA in the same position on its peers.
/// Traffic is taken to spread over all of a bottleneck's cables, as adaptive routing makes it.
/// A result is the time that the job's communication takes, where 1 is that of its HCAs alone.
class LinkLoads {
 public:
  LinkLoads(const RailMap& map, const RailTable& rail_table);

  bool has_bottlenecks() const { return !bottlenecks_.all().empty(); }

  /// Lays the job's flows over the fabric, for the calls below. `placement` is in the order of its
  /// tasks. `states` give the nodes' GPU counts; without them the map's are taken.
  void load(const NodeGrid& grid, std::span<const NodeState> states, const Placement& placement);

  /// On the fabric as it is, beside the traffic of Request::others.
  double time_beside(std::span<const std::int64_t> others) const;
  /// Alone, with no link lost or slow.
  double time_if_sound() const;
  /// Whether the leaf is below a bottleneck at which the job takes at least `time`.
  bool is_held_up(SwitchId leaf, std::span<const std::int64_t> others, double time) const;

  std::vector<LinkLoad> loads() const;

 private:
  struct Link {
    double gbps = 0;
    /// The largest Axis::load that crosses it.
    double heaviest = 0;
  };

  std::uint32_t choose_rails(std::span<const NodeState> states, const Placement& placement);
  double list_lane(std::span<const NodeId> nodes, std::uint32_t lane, std::uint32_t lanes);
  void add(std::uint32_t link, double gbps, const Axis& axis);
  void send(std::uint32_t from, std::uint32_t to, double gbps, const Axis& axis);
  void send_to_inlets(SwitchId from, SwitchId to, double gbps, const Axis& axis);
  void send_to_all(std::uint32_t first, double gbps, const Axis& axis);
  double time_at(std::uint32_t link, std::span<const std::int64_t> others) const;

  const RailMap* map_;
  const RailTable* rail_table_;
  Bottlenecks bottlenecks_;
  std::vector<Link> links_;
  std::vector<std::uint32_t> loaded_;
  /// By bottleneck, the members of one all-to-all that are below it.
  std::vector<std::uint32_t> members_below_;
  /// By rank: the rails that the node uses, and its leaf in the current lane.
  std::vector<RailMask> rails_;
  std::vector<SwitchId> leaves_;
  /// How many times its share the slowest HCA takes, and each lane carries for those that are lost.
  double slowest_port_ = 1;
  double lane_burden_ = 1;
};

// A model of how much longer a job runs on a placement than on an ideal one.

class SlowdownModel {
 public:
  SlowdownModel(const RailMap& map, const Geometry& geometry, const RailTable& rail_table,
                LayoutSearch& search, LayoutOrder& order);

  bool has_bottlenecks() const { return loads_.has_bottlenecks(); }

  /// Cost::slowdown of a scored placement, with its tasks in the order of its nodes.
  double predict(const Request& request, std::span<const NodeState> states,
                 const Placement& placement);

  /// Makes the groups unusable that are below the busiest links of the placement that was predicted
  /// last. False where no bottleneck holds it up, or none of those nodes was usable.
  bool rule_out_busiest(const Request& request, std::span<NodeState> states) const;
  bool is_congested() const { return congested_; }

  std::vector<LinkLoad> traffic_of(const ParallelLayout* layout, const Placement& placement);

 private:
  double ideal_time(const Request& request, const NodeGrid& grid, std::span<const NodeState> states,
                    const Placement& placement);

  const RailMap* map_;
  const Geometry* geometry_;
  LayoutSearch* search_;
  LayoutOrder* order_;
  LinkLoads loads_;
  Placement ideal_;
  double time_ = 1;
  bool congested_ = false;
};

}  // namespace railyard::placing
