// The placement engine that slurmctld, `railyard place` and `railyard replay` share.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "topo/model/rail_map.h"
#include "topo/place/cost.h"
#include "topo/place/request.h"
#include "topo/place/running_traffic.h"

namespace railyard {

/// Building one is slow and allocates all that its calls need. The calls do bounded work, are
/// deterministic, and share scratch space, so only one thread may use a Placer at a time.
///
/// A node without an inventory is taken to have its GPUs spread over its ports in order.
class Placer {
 public:
  /// `map` must outlive the Placer and stay where it is.
  explicit Placer(const RailMap& map);
  Placer(Placer&&) noexcept;
  Placer& operator=(Placer&&) noexcept;
  ~Placer();

  const RailMap& map() const;

  /// Chooses by node weight, then health, NVLink domains, alignment, NVLink islands, an even split,
  /// the layout, pair hops and packing. Where a bottleneck would slow that choice, a few others
  /// compete with it. Returns false, with `out` empty, only when no one island of the fabric has
  /// enough usable nodes that meet `required`, `segment` and `consecutive`.
  bool place(const Request& request, std::span<const NodeState> states, Placement& out);

  /// Takes any distinct `placement.nodes`, such as stock Slurm's choice, with their `gpus` (which
  /// may be left empty for whole nodes). Puts them in rank order and fills in `rails` and `cost`.
  /// Of `states`, only `gpu_count` and `nvlink_islands` of those nodes are read.
  void score(std::span<const NodeState> states, Placement& placement);

  /// Takes nodes and GPUs as `score` does. Puts the request's spares last, which are the nodes that
  /// fit worst, and gives the order and the cost of the others. `keep` is spare only if that is
  /// better. False, with no change, if no choice meets the request's segments or lies on one
  /// island.
  bool set_spares_apart(const Request& request, std::span<const NodeState> states,
                        Placement& placement, NodeId keep);

  /// After `score`, puts the nodes in the order of the request's layout, with `first` at rank 0
  /// unless that is kNoNode. Fills in the spread, and with a layout the ideals too.
  void arrange(const Request& request, Placement& placement, NodeId first = kNoNode);

  /// After `score`, sets the ring hops and the slowdown of tasks that are numbered in the order
  /// that the nodes now have.
  void predict(const Request& request, std::span<const NodeState> states, Placement& placement);

  /// False on a non-blocking fabric, where no job's traffic matters to another.
  bool has_bottlenecks() const;
  /// For RunningTraffic. The job's tasks follow the order of `job.nodes`, or if it is `ordered`,
  /// rank order from the first of them. Only its nodes and GPUs are read.
  std::vector<LinkLoad> traffic_of(Placement job, const std::optional<ParallelLayout>& layout = {},
                                   bool ordered = false);

  /// `place` and `score` take the ideal from the whole cluster. This takes it from `permitted`, the
  /// distinct nodes that the job may use, with the request's `required` and `segment`. It costs a
  /// search, unless the placement has no excess.
  void limit_ideal(const Request& request, std::span<const NodeId> permitted, Placement& placement);

  /// Makes the nodes of each of the layout's tp and ep groups a segment too, where the job is of a
  /// fixed size and may use an NVLink domain that is large enough for them. `place` gives
  /// that up where the usable nodes do not allow it.
  void add_layout_segments(Request& request, std::span<const NodeState> states) const;

  /// Whether any of `nodes` is in an NVLink domain, and they are not whole segments of domains,
  /// whichever of them are the `spares`.
  bool splits_segments(std::span<const NodeId> nodes, std::uint32_t segment, std::uint32_t spares);

  /// The ring hops of `nodes` in the order given.
  double ring_hops(std::span<const NodeId> nodes, RailMask rails) const;

  /// The rails that these GPUs of a node with `gpu_count` GPUs are cabled to.
  RailMask rails_of(NodeId node, std::uint32_t gpu_count, GpuMask gpus) const;

 private:
  struct Parts;

  void order(const Request& request, Placement& placement, NodeId first);
  void price(const Request& request, std::span<const NodeState> states, Placement& chosen);
  void prefer_less_slowdown(const Request& request, std::span<const NodeState> states,
                            Placement& best);

  std::unique_ptr<Parts> parts_;
};

}  // namespace railyard
