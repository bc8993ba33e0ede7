// The questions that the engine puts to the stock plugin about one job.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "plugin/engine/cluster.h"

namespace railyard {

/// A placement that Slurm has found. Slurm keeps it in the job's record, so the next question
/// voids it.
struct Answer {
  /// Slurm's indices, rising.
  std::vector<std::uint32_t> nodes;
  /// For a will-run question.
  Seconds start = 0;
  std::uint32_t serial = 0;
};

/// Each question gives nothing where Slurm finds no placement. Slurm does not know what waiting
/// jobs keep, so that is hidden from it or checked afterward.
class Stock {
 public:
  Stock(const Workspace& work, const railyard_job& job, const Cluster& cluster)
      : work_(work), job_(job), cluster_(cluster) {}

  /// Would the job start now on these nodes, with no preemption? `steer` imposes their GPUs too.
  std::optional<Answer> starts_on(const Placement& placement, bool steer);
  std::optional<Answer> starts_among(std::span<const railyard_node> nodes);
  /// Would it start on these nodes by preempting some of `victims`, which are rising ids?
  std::optional<Answer> preempts_on(std::span<const NodeId> nodes,
                                    std::span<const std::uint32_t> victims);
  /// For a will-run question: would it start on these nodes at some time? With `when_idle` it is
  /// far quicker to tell, but the answer has no start.
  std::optional<Answer> plans_on(std::span<const NodeId> nodes, bool when_idle = false);

  /// Slurm's own choice from the offered nodes.
  std::optional<Answer> chooses_freely(bool now_only = false);
  /// The same, but within one island of the map where that is no later.
  std::optional<Answer> chooses(bool now_only);
  /// The same from healthy nodes only, now. Nothing where that would change nothing, or would
  /// override node weights.
  std::optional<Answer> chooses_healthy();

  /// For a could-run question. A yes on a few nodes is a yes on all, and comes much sooner.
  std::optional<Answer> could_run_on_a_few(const Demand& demand);
  std::optional<Answer> could_run_anywhere() { return ask({}); }

  /// What the last answer to a run-now question gives the job, by rising index.
  std::vector<railyard_share> shares() const;

  bool is_now(const Answer& answer) const {
    return job_.question == RAILYARD_RUN_NOW || answer.start <= job_.now + 1;
  }
  /// The only way to a decision that accepts. Throws std::logic_error for a void answer. A
  /// forecast's start becomes `not_before` if that is later.
  Decision accept(const Answer& answer, Choice choice = {}, Seconds not_before = 0) const;

 private:
  using Nodes = std::vector<std::uint32_t>;

  std::optional<Answer> ask(railyard_proposal proposal);
  std::optional<Answer> ask_among(const Nodes& nodes, railyard_proposal proposal);
  std::optional<Answer> ask_beside_waiters(Nodes nodes, railyard_proposal proposal);
  bool crowds_waiters() const;
  Nodes offered_where(const auto& keeps) const;
  bool spans_islands(const Answer& answer) const;

  const Workspace& work_;
  const railyard_job& job_;
  const Cluster& cluster_;
  std::uint32_t asked_ = 0;
};

}  // namespace railyard
