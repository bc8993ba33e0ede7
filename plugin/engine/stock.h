// The questions that the engine puts to the stock plugin about one job.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "plugin/engine/workspace.h"

namespace railyard {

/// Where Slurm finds a placement, that is its last answer.
class Stock {
 public:
  Stock(Workspace& work, const railyard_job& job);

  /// Would the job start now on these nodes, with no preemption? `steer` imposes their GPUs too.
  bool starts_on(const Placement& placement, bool steer);
  bool starts_among(std::span<const railyard_node> nodes);

  /// For a will-run question: would it start on these nodes at some time?
  bool plans_on(const Placement& placement);

  bool is_unreserved(const Placement& placement, Seconds start);

  /// Slurm's own choice from the offered nodes, as if Railyard were not there.
  bool chooses_freely() { return ask({.may_preempt = true}); }

  /// The same, but within one island.
  bool chooses(bool now_only);

  /// The same from healthy nodes only, now. False at once where that would change nothing, or would
  /// override node weights.
  bool chooses_healthy();

  /// For a could-run question. A yes on a few nodes is a yes on all, and comes much sooner.
  bool could_run_on_a_few();

  std::span<const std::uint32_t> answer() const { return {answer_.nodes, answer_.count}; }
  /// For a will-run question.
  bool answer_is_now() const { return answer_.start <= job_.now + 1; }

 private:
  bool ask(railyard_proposal proposal);
  bool ask_proposed(railyard_proposal proposal);
  void propose(const Placement& placement);
  bool answer_spans_islands() const;
  std::vector<std::uint32_t> islands_to_try() const;
  bool chooses_in_island(std::uint32_t island, bool now_only);

  Workspace& work_;
  const railyard_job& job_;
  railyard_answer answer_{};
};

}  // namespace railyard
