// One of Slurm's questions about one job, and the steps that the answers to all kinds share.
#pragma once

#include <optional>

#include "plugin/engine/stock.h"
#include "plugin/engine/workspace.h"

namespace railyard {

struct Question {
  Question(Workspace& workspace, const railyard_job& asked);

  bool runs_now() const { return job.question == RAILYARD_RUN_NOW; }
  bool strict() const { return rails == RailsMode::Strict; }
  /// Whether Slurm is held to the engine's choice of GPUs. That changes node records for a moment,
  /// and sched/builtin asks with no write lock on them.
  bool steers(const Demand& demand) const {
    return demand.gpus > 0 && !job.exclusive && job.gpus_per_socket == 0 &&
           job.question != RAILYARD_WILL_RUN;
  }

  /// Reads the offered nodes, and lists the job's demands on them.
  void read_cluster();
  Request request_for(const Demand& demand, Seconds now) const;
  /// On the cluster as the view last looked at it.
  bool place(const Demand& demand, Seconds now, Placement& out);
  /// Holds `scored` to the job's own ideal, and says whether it is ideal.
  bool judge(const Demand& demand, Placement& scored);
  /// The job's own, or that of its layout. The job must have a demand.
  std::uint32_t segment() const;
  /// Whether a strict job would take `scored`: it is as good as the job's best on the idle nodes in
  /// service. It may change what the view looks at, unless `find_best` has been called.
  bool is_good_enough(const Demand& demand, Placement& scored);
  /// That best; empty where the engine has no placement for the job even then.
  const std::optional<Cost>& find_best(const Demand& demand);
  /// Whether Slurm's own choice splits a segment that the job asked for among NVLink domains.
  bool breaks_segments(const Answer& answer);

  Workspace& work;
  const railyard_job& job;
  Snapshot& snapshot;
  ClusterView& view;
  /// The engine's choice so far.
  Placement& placement;
  Stock stock;
  const JobPolicy policy;
  /// What the job asked for, less any waiting that it must not do.
  const RailsMode rails;
  /// Set by `read_cluster`.
  std::optional<ParallelLayout> layout;

 private:
  std::optional<Demand> best_for_;
  std::optional<Cost> best_;
};

}  // namespace railyard
