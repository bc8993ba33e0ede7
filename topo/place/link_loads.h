// The load that one job puts on its HCAs and on the fabric's bottlenecks.
#pragma once

#include <span>
#include <vector>

#include "topo/model/parallel_layout.h"
#include "topo/place/bottlenecks.h"
#include "topo/place/cost.h"
#include "topo/place/node_rails.h"
#include "topo/place/request.h"
#include "topo/place/running_traffic.h"

namespace railyard::placing {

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

}  // namespace railyard::placing
