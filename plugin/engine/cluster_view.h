// The cluster as one job sees it, in the terms of topo/place.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "plugin/engine/demand.h"
#include "plugin/engine/engine.h"
#include "plugin/engine/ledger.h"
#include "plugin/engine/snapshot.h"
#include "topo/place/waiting.h"

namespace railyard {

/// It keeps its buffers from one job to the next. Call `read`, then one of the `look` functions.
class ClusterView {
 public:
  ClusterView(const railyard_slurm& slurm, const Binding& binding, const Ledger& ledger)
      : slurm_(slurm), binding_(binding), ledger_(ledger) {}

  /// `job` must stay alive for as long as the view is used. What waiting jobs keep is not free.
  void read(const railyard_job& job, railyard_scope scope);
  /// After `read`, takes some nodes off the offer.
  void withdraw(const auto& is_closed) {
    const auto nodes = std::span(nodes_).first(offered_count_);
    offered_count_ = std::remove_if(nodes.begin(), nodes.end(), is_closed) - nodes.begin();
  }

  void look_now(const Demand& demand);
  /// As time limits say that it will be.
  void look_at(const Demand& demand, Seconds time);
  /// After look_now, adds the busy nodes that Slurm left out of the question. After look_at, adds
  /// all the other nodes that the job could have.
  void add_withheld();

  /// The nodes of the map that the job may use, and that have room for `demand` when idle.
  std::span<const NodeId> permitted(const Demand& demand);

  /// By NodeId, when the nodes that the last look found busy will likely be idle.
  std::span<const Seconds> likely_ends(const EndGuess& guess);

  /// The first time at which enough nodes of the map have room, wherever they are.
  std::optional<Seconds> first_room(const Demand& demand);

  /// The times after `time` at which a job leaves an offered node, in order.
  std::span<const Seconds> ends_after(Seconds time);

  /// Makes the node unusable if a job is on it and it is not required. Says whether it did.
  bool rule_out_if_shared(NodeId node);
  bool rule_out_all_shared();

  /// Makes the node one that the job cannot wait for.
  void rule_out_waiting(NodeId node) { states_[index_of(node)].eligible = false; }

  /// The island with the most usable nodes.
  std::uint32_t roomiest_island(const Snapshot& snapshot);

  /// Makes the nodes of every other island unusable.
  void keep_to_island(const Snapshot& snapshot, std::uint32_t island);

  /// For the demand of the last look.
  bool has_room(const railyard_node& node, const Load& load, GpuMask free_gpus) const;
  /// Once the node's jobs have shrunk to `remaining`.
  GpuMask free_gpus_after(const railyard_node& node, const Load& remaining) const;

  /// No choice of offered nodes has the free GPUs, whatever else the job needs.
  bool too_few_gpus() const;

  std::span<const railyard_node> offered() const { return {nodes_.data(), offered_count_}; }
  std::span<const NodeState> states() const { return states_; }
  std::span<const NodeId> required() const { return required_; }
  /// The usable nodes that the map lacks.
  std::span<const railyard_node> unmapped() const { return unmapped_; }

 private:
  void look(const Demand& demand, std::optional<Seconds> time);
  std::span<const railyard_node> withheld();
  std::size_t read_nodes(railyard_scope scope, std::vector<railyard_node>& out) const;
  void describe(const railyard_node& node, bool offered);
  std::optional<Seconds> first_room_on(const railyard_node& node) const;
  std::span<const GpuMask> nvlink_islands(const railyard_node& node);

  const railyard_slurm& slurm_;
  const Binding& binding_;
  const Ledger& ledger_;

  const railyard_job* job_ = nullptr;
  Demand demand_;
  /// Empty for the present.
  std::optional<Seconds> time_;
  std::vector<railyard_node> nodes_;
  std::size_t offered_count_ = 0;
  std::vector<railyard_node> withheld_;
  /// Empty until they are read.
  std::optional<std::size_t> withheld_count_;
  std::vector<NodeId> permitted_;
  std::vector<Seconds> likely_ends_;
  std::vector<railyard_node> unmapped_;
  std::vector<NodeState> states_;
  std::vector<NodeId> required_;
  std::vector<Seconds> times_;
  std::vector<std::uint32_t> on_island_;
  /// Each layout that has been seen, since a cluster has few.
  std::set<std::vector<GpuMask>> nvlink_layouts_;
  std::vector<GpuMask> layout_;
  /// Nodes that are alike share their links, and mostly follow one another.
  const int* const* last_links_ = nullptr;
  std::span<const GpuMask> last_islands_;
};

}  // namespace railyard
