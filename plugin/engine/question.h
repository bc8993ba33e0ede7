// One of Slurm's questions about one job, and the parts of the engine that answer it.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "plugin/engine/stock.h"

namespace railyard {

/// One word on why Railyard has no part in the job's placement; empty if it has.
std::string_view why_left_alone(const railyard_job& job, const JobPolicy& policy);

struct Question {
  Question(Workspace& workspace, const railyard_job& asked, std::vector<railyard_node> offered);
  Question(Workspace& workspace, const railyard_job& asked)
      : Question(workspace, asked, read_nodes(workspace, asked, RAILYARD_OFFERED)) {}

  bool runs_now() const { return job.question == RAILYARD_RUN_NOW; }
  bool strict() const { return rails == RailsMode::Strict; }
  /// Whether Slurm is held to the engine's choice of GPUs. That changes node records for a moment,
  /// and sched/builtin asks with no write lock on them.
  bool steers(const Demand& demand) const {
    return demand.gpus > 0 && !job.exclusive && job.gpus_per_socket == 0 &&
           job.question != RAILYARD_WILL_RUN;
  }

  Problem problem(const View& view) const;
  std::optional<Placement> place(const View& view) const { return placer.place(problem(view)); }
  /// Slurm's nodes, as whole ones, since it has not chosen their GPUs yet. Empty if the map lacks
  /// any.
  std::optional<Placement> score(const View& view, const Answer& answer) const;
  /// The same placement, held to the ideal of the nodes that the job may use.
  Placement judged(const View& view, Placement placement) const;

  /// The job's best on the idle nodes in service; empty where it has no placement even then.
  const std::optional<Placement>& best(const Demand& demand) const;
  /// Whether the job would take the placement. A strict one takes none that is worse than its best.
  bool is_good_enough(const View& view, const Placement& placement) const;
  /// Whether Slurm's own choice splits a segment that the job asked for among NVLink domains.
  bool breaks_segments(const Answer& answer) const;

  Workspace& work;
  const railyard_job& job;
  const Snapshot& snapshot;
  const Placer& placer;
  const JobPolicy policy;
  /// What the job asked for, less any waiting that it must not do.
  const RailsMode rails;
  const Cluster cluster;
  /// As list_demands gives them for the offered nodes.
  const std::vector<Demand> demands;
  const std::optional<ParallelLayout> layout;
  /// As Request::last_run.
  const std::vector<NodeId> last_run;
  Stock stock;

 private:
  /// What `best` gave last.
  mutable std::optional<std::pair<Demand, std::optional<Placement>>> best_;
};

/// Proposes a placement, lets the stock plugin confirm it, and leaves the choice to the stock
/// plugin where that fails. `work` must be up to date, and have a snapshot.
Decision select_nodes_for(Workspace& work, const railyard_job& job);

/// Takes Slurm's last answer, which starts the job now by preemption, and returns that or a better
/// one.
std::optional<Answer> choose_victims(Question& q, const Answer& stocks);

/// Answers a run-now question under topology/block. The job starts exactly if block's own search
/// starts it, and only on nodes which that search accepts.
Decision start_within_blocks(Question& q);

// Whether a job under --rails=auto passes up `available`, which is free at the view's time.

/// Empty unless that is worth it.
std::optional<Wait> worthwhile_wait(const Question& q, const View& view,
                                    const Placement& available);
/// Refuses a start and records the wait, or forecasts its end. Empty if the job should start.
std::optional<Decision> wait_if_better(Question& q, const View& view, const Placement& available);
/// Slurm offers a waiting job every free node. These are those that it keeps, and those that no job
/// ahead of it is planned on.
std::vector<railyard_node> offer_to_waiter(const Workspace& work, const railyard_job& job,
                                           const Waiter& waiter);

}  // namespace railyard
