// The cluster as one job sees it, in the terms of topo/place.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "plugin/engine/demand.h"
#include "plugin/engine/engine.h"
#include "plugin/engine/workspace.h"

namespace railyard {

/// The nodes as they would serve one demand at one time. It must not outlive its Cluster.
struct View {
  /// Makes the node unusable if a job is on it and it is not required. Says whether it did.
  bool rule_out_if_shared(NodeId node);
  bool rule_out_all_shared();
  /// The greatest weight of `nodes`.
  std::uint32_t heaviest(std::span<const NodeId> nodes) const;

  Demand demand;
  /// Empty for the present.
  std::optional<Seconds> time;
  /// By NodeId.
  std::vector<NodeState> states;
  std::vector<NodeId> required;
  /// The usable nodes that the map lacks.
  std::vector<railyard_node> unmapped;
};

/// What waiting jobs keep is not free on them.
std::vector<railyard_node> read_nodes(const Workspace& work, const railyard_job& job,
                                      railyard_scope scope);

/// It is valid for one call from Slurm.
class Cluster {
 public:
  Cluster(const Workspace& work, const railyard_job& job, std::vector<railyard_node> offered)
      : work_(work), job_(job), offered_(std::move(offered)) {}

  std::span<const railyard_node> offered() const { return offered_; }

  /// Now, or as time limits say that it will be at `time`.
  View view(const Demand& demand, std::optional<Seconds> time = {}) const;
  /// For the present, adds the busy nodes that Slurm left out of the question. For a later time,
  /// adds all the other nodes that the job could have.
  View with_withheld(View view) const;

  /// The nodes of the map that the job may use, and that have room for `demand` when idle.
  std::vector<NodeId> permitted(const Demand& demand) const;
  /// The first time at which enough nodes of the map have room, wherever they are.
  std::optional<Seconds> first_room(const Demand& demand) const;
  /// The times after `time` at which a job leaves an offered node, in order.
  std::vector<Seconds> ends_after(Seconds time) const;

  /// These two are for when the node's jobs have shrunk to `remaining`.
  bool has_room(const Demand& demand, const railyard_node& node, const Load& remaining) const;
  GpuMask free_gpus(const railyard_node& node, const Load& remaining) const;

  /// No choice of offered nodes has the free GPUs, whatever else the job needs.
  bool too_few_gpus() const;
  /// Whether a node that the map lacks has room now.
  bool has_unmapped_room(const Demand& demand) const;

 private:
  std::span<const railyard_node> withheld() const;
  bool fits(const Demand& demand, const railyard_node& node, const Load& load, GpuMask free) const;
  void describe(const railyard_node& node, bool offered, View& view) const;
  std::span<const GpuMask> nvlink_islands(const railyard_node& node) const;

  const Workspace& work_;
  const railyard_job& job_;
  const std::vector<railyard_node> offered_;

  // What is slow to find, and so is kept once it has been needed.
  mutable std::optional<std::vector<railyard_node>> withheld_;
  /// A cluster has few layouts. Nodes that are alike share their links, and mostly follow one
  /// another.
  mutable std::set<std::vector<GpuMask>> nvlink_layouts_;
  mutable const int* const* last_links_ = nullptr;
  mutable std::span<const GpuMask> last_islands_;
};

}  // namespace railyard
