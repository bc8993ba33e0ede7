// One of Slurm's questions about one job, and the steps that the answers to all kinds share.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "plugin/engine/workspace.h"

namespace railyard {

// The questions that the engine puts to the stock plugin about one job.

/// A placement that Slurm has found. Slurm keeps it in the job's record, so the next question
/// voids it.
struct Answer {
  std::span<const std::uint32_t> nodes;
  /// For a will-run question.
  Seconds start = 0;
  std::uint32_t serial = 0;
};

/// Each question gives nothing where Slurm finds no placement. Slurm does not know what waiting
/// jobs keep, so that is hidden from it or checked afterward.
class Stock {
 public:
  Stock(Workspace& work, const railyard_job& job) : work_(work), job_(job) {}

  /// Would the job start now on these nodes, with no preemption? `steer` imposes their GPUs too.
  std::optional<Answer> starts_on(const Placement& placement, bool steer);
  std::optional<Answer> starts_among(std::span<const railyard_node> nodes);

  /// Would it start on these nodes by preempting some of `victims`, which are rising ids?
  std::optional<Answer> preempts_on(std::span<const NodeId> nodes,
                                    std::span<const std::uint32_t> victims);

  /// For a will-run question: would it start on these nodes at some time?
  std::optional<Answer> plans_on(std::span<const NodeId> nodes);
  /// The same once they are idle, which is far quicker to tell. The answer has no start.
  std::optional<Answer> could_run_on(std::span<const NodeId> nodes);

  /// Slurm's own choice from the offered nodes.
  std::optional<Answer> chooses_freely(bool now_only = false);
  /// The same, but within one island of the map where that is no later.
  std::optional<Answer> chooses(bool now_only);
  /// The same from healthy nodes only, now. Nothing where that would change nothing, or would
  /// override node weights.
  std::optional<Answer> chooses_healthy();

  /// For a could-run question. A yes on a few nodes is a yes on all, and comes much sooner.
  std::optional<Answer> could_run_on_a_few();
  std::optional<Answer> could_run_anywhere() { return ask({}); }

  /// As railyard_slurm::can_keep.
  bool can_keep(std::span<const NodeId> nodes, Seconds start);
  /// What the last answer to a run-now question gives the job, by rising index.
  std::span<const railyard_share> shares();

  bool is_now(const Answer& answer) const {
    return job_.question == RAILYARD_RUN_NOW || answer.start <= job_.now + 1;
  }

  /// The only way to a decision that accepts. Throws std::logic_error for a void answer. A
  /// forecast's start becomes `not_before` if that is later.
  railyard_decision accept(const Answer& answer, Seconds not_before = 0) const;

 private:
  std::optional<Answer> ask(railyard_proposal proposal);
  std::optional<Answer> ask_proposed(railyard_proposal proposal);
  std::optional<Answer> ask_beside_waiters(railyard_proposal proposal);
  std::optional<Answer> ask_after_waiters(railyard_proposal proposal);
  bool crowds_waiters();
  void propose(std::span<const NodeId> nodes);
  template <typename Filter>
  void propose_offered(Filter keeps);
  bool spans_islands(const Answer& answer) const;
  std::vector<std::uint32_t> islands_to_try() const;

  Workspace& work_;
  const railyard_job& job_;
  std::uint32_t asked_ = 0;
};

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
