// Slurm's jobs on today's map: what they send by the model, and what that costs them now.
#pragma once

#include <span>
#include <vector>

#include "topo/config/config.h"
#include "topo/place/placer.h"
#include "topo/slurm/client.h"

namespace railyard {

/// The job's nodes that are in the map, in Slurm's order, with their GPUs. `unmapped` gets the
/// names of the others.
Placement nodes_in_map(const NodeIndex& index, const SlurmJob& job,
                       std::vector<std::string>* unmapped = nullptr);

class RunningJobs {
 public:
  /// `placer` must outlive it. Only jobs that run count.
  RunningJobs(const Placer& placer, std::span<const SlurmJob> jobs = {});
  void enter(const SlurmJob& job);

  /// What they send, by the order and the layout in their verdicts.
  const RunningTraffic& traffic() const { return traffic_; }

  /// The cost of one of them with the map's faults and the other jobs of today. Its ideal is still
  /// that of its verdict. The slowdown is 0 if the map has none of its nodes.
  Cost cost_today(const SlurmJob& job, const Config& config);

 private:
  const Placer& placer_;
  const NodeIndex index_;
  std::vector<NodeState> states_;
  RunningTraffic traffic_;
};

}  // namespace railyard
