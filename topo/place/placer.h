// The placement engine that slurmctld, `railyard place` and `railyard replay` share.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "topo/model/rail_map.h"
#include "topo/place/cost.h"
#include "topo/place/request.h"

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
  /// pair hops and packing. Returns false, with `out` empty, only when no one island of the fabric
  /// has enough usable nodes that meet `required`, `segment` and `consecutive`.
  bool place(const Request& request, std::span<const NodeState> states, Placement& out);

  /// Takes any distinct `placement.nodes`, such as stock Slurm's choice, with their `gpus` (which
  /// may be left empty for whole nodes). Puts them in rank order and fills in `rails` and `cost`.
  /// Of `states`, only `gpu_count` and `nvlink_islands` of those nodes are read.
  void score(std::span<const NodeState> states, Placement& placement);

  /// `place` and `score` take the ideal from the whole cluster. This takes it from `permitted`, the
  /// distinct nodes that the job may use, with the request's `required` and `segment`. It costs a
  /// search, unless the placement has no excess.
  void limit_ideal(const Request& request, std::span<const NodeId> permitted, Placement& placement);

  /// Whether `nodes` split one of the request's segments among NVLink domains, although some of
  /// `permitted` could hold them all whole.
  bool breaks_segments(const Request& request, std::span<const NodeId> permitted,
                       std::span<const NodeId> nodes);

  /// The ring hops of `nodes` in the order given.
  double ring_hops(std::span<const NodeId> nodes, RailMask rails) const;

  /// The rails that these GPUs of a node with `gpu_count` GPUs are cabled to.
  RailMask rails_of(NodeId node, std::uint32_t gpu_count, GpuMask gpus) const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace railyard
