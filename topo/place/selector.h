// The best nodes and GPUs for a job, over all islands and all rails that it could be aligned on.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "topo/place/candidates.h"
#include "topo/place/node_choice.h"
#include "topo/place/objective.h"

namespace railyard::placing {

class Selector {
 public:
  Selector(const RailMap& map, const Geometry& geometry, const RailTable& rail_table,
           PoolSearch& search, DomainSearch& domains);

  /// Sets `out.nodes` and `out.gpus`, in no particular order, or returns false.
  bool select(const Request& request, std::span<const NodeState> states, Placement& out);
  /// Of the last placement that `select` gave.
  Objective merit() const { return best_.value_or(Objective{}); }

 private:
  void select_on_island(std::uint32_t begin, std::uint32_t end);
  std::uint32_t node_count();
  bool select_nodes(std::uint32_t count, std::uint32_t weight);
  std::int64_t ill_health_alone(const Candidate& candidate) const;
  void select_one_node(std::uint32_t weight);
  std::optional<Objective> attempt(GpuDemand demand, std::uint32_t count, std::uint32_t weight);
  std::optional<Objective> attempt_in(Scope scope, GpuDemand demand, std::uint32_t count,
                                      std::uint32_t weight);
  void count_domains(Objective& merit);
  /// The nodes that were chosen last do not all have the same rails, and the job has GPUs.
  bool mixes_types() const;
  RailPattern commonest_pattern(std::uint32_t gpus) const;
  float waste(const Candidate& candidate, GpuMask gpus) const;
  GpuChooser chooser(NodeId node) const { return {*rail_table_, node, states_[index_of(node)]}; }

  const Geometry* geometry_;
  const RailTable* rail_table_;
  PoolSearch* search_;
  DomainSearch* domains_;
  CandidateList list_;
  PatternFinder patterns_;
  NodeChooser nodes_;
  std::vector<NodeId> chosen_;
  std::vector<GpuMask> gpus_;

  const Request* request_ = nullptr;
  std::span<const NodeState> states_;
  Placement* out_ = nullptr;
  std::optional<Objective> best_;
};

}  // namespace railyard::placing
