// The placement engine that slurmctld, `railyard place` and `railyard replay` share.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "topo/model/rail_map.h"
#include "topo/place/cost.h"
#include "topo/place/request.h"
#include "topo/place/traffic.h"

namespace railyard {

/// Building one is slow. Its calls do bounded work, and what each gives depends on its arguments
/// alone. It remembers the ideals that it has worked out, so only one thread may use it at a time.
///
/// A node without an inventory is taken to have its GPUs spread over its ports in order.
class Placer {
 public:
  /// `map` must outlive the Placer and stay where it is. `routing` is as for Bottlenecks.
  explicit Placer(const RailMap& map, Routing routing = Routing::Unknown);
  Placer(const Placer&) = delete;
  Placer& operator=(const Placer&) = delete;

  const RailMap& map() const { return geometry_.map(); }

  /// The best by the Objective. Where a bottleneck or a split over NVLink domains would slow that
  /// choice, a few others compete with it, and so do some that heed the past; see heed_the_past.
  /// Empty only when no one island of the fabric has enough usable nodes that meet `required`,
  /// `segment` and `consecutive`.
  std::optional<Placement> place(const Problem& problem) const;

  /// Takes any distinct nodes, such as stock Slurm's choice, with their GPUs. Gives them in rank
  /// order, with `first` at rank 0 if it is one of them, and with their rails and cost. None is
  /// spare, and they need not be usable.
  Placement score(const Problem& problem, Placement given, NodeId first = kNoNode) const;

  /// Takes nodes and GPUs as `score` does. Puts the request's spares last, which are the nodes that
  /// fit worst, and gives the order and the cost of the others. `keep` is spare only if that is
  /// better. Empty if no choice meets the request's segments or lies on one island.
  std::optional<Placement> set_spares_apart(const Problem& problem, const Placement& given,
                                            NodeId keep) const;

  /// The cost of a scored placement whose nodes have been put in another order, with the ring hops
  /// and the slowdown of tasks that are numbered in that order.
  Cost cost_in_order(const Problem& problem, Placement tasks) const;

  /// `place` and `score` take the ideal from the whole cluster. This cost takes it from
  /// `permitted`, the distinct nodes that the job may use, with the request's `required` and
  /// `segment`. It takes a search, unless the placement has no excess.
  Cost cost_among(const Problem& problem, std::span<const NodeId> permitted,
                  const Placement& placement) const;

  /// The request's segment, unless the job is of a fixed size and may use an NVLink domain that can
  /// hold each of its layout's tp and ep groups. Then those are segments too, which `place` gives
  /// up where the usable nodes do not allow them.
  std::uint32_t segment_of(const Problem& problem) const;

  /// Whether any of `nodes` is in an NVLink domain, and they are not whole segments of domains,
  /// whichever of them are the `spares`.
  bool splits_segments(std::span<const NodeId> nodes, std::uint32_t segment,
                       std::uint32_t spares) const;

  /// As placing::suspects_in.
  std::uint32_t suspects_in(const Placement& placement) const;

  /// The rails that these GPUs of a node with `gpu_count` GPUs are cabled to.
  RailMask rails_of(NodeId node, std::uint32_t gpu_count, GpuMask gpus) const {
    return geometry_.rail_table().of(node).rails_of(gpu_count, gpus);
  }

  /// False on a non-blocking fabric with adaptive routing, where no job's traffic matters to
  /// another.
  bool has_bottlenecks() const { return !bottlenecks_.all().empty(); }
  /// For RunningTraffic. The job's tasks follow the order of `job.nodes`, or if it is `ordered`,
  /// rank order from the first of them. Only its nodes and GPUs are read.
  std::vector<LinkLoad> traffic_of(Placement job, const std::optional<ParallelLayout>& layout = {},
                                   bool ordered = false) const;

 private:
  std::optional<Placement> place_with_spares(const Problem& problem) const;
  std::optional<Placement> place_in_segments(Problem problem, std::uint32_t segment) const;
  std::vector<GroupId> assess(const Problem& problem, Placement& placement, NodeId first) const;

  placing::Geometry geometry_;
  placing::Ideals ideals_;
  placing::Bottlenecks bottlenecks_;
};

}  // namespace railyard
