#include "plugin/engine/patience.h"

#include <algorithm>

#include "plugin/engine/notes.h"
#include "plugin/engine/preemption.h"

namespace railyard {
namespace {

std::optional<railyard_decision> plan(Question& q, const WaitHold& hold) {
  if (q.runs_now() || q.job.now_only) return std::nullopt;
  const std::optional<Answer> answer = q.stock.plans_on(hold.planned);
  if (!answer) return std::nullopt;
  const Seconds start = hold.expected_at < kForever ? hold.expected_at : answer->start;
  return q.stock.accept(*answer, std::max(start, q.job.now + 1));
}

bool takes_no_new_node(const WaitHold& next, const WaitHold& held) {
  std::vector<NodeId> had = held.planned;
  had.insert(had.end(), held.kept.begin(), held.kept.end());
  std::ranges::sort(had);
  const auto is_had = [&](NodeId node) { return std::ranges::binary_search(had, node); };
  return std::ranges::all_of(next.planned, is_had) && std::ranges::all_of(next.kept, is_had);
}

}  // namespace

WaitVerdict weigh_waiting(Question& q, const Demand& demand, Seconds time) {
  // A job that starts now is judged in any case, for its verdict.
  if (q.rails == RailsMode::Now && !q.runs_now()) return WaitVerdict::Start;
  if (q.judge(demand, q.placement) || q.rails == RailsMode::Now) return WaitVerdict::Start;
  if (q.runs_now()) q.view.add_withheld();
  const Patience patience{.mode = q.rails,
                          .held = q.work.waiters.hold_of(q.job.id),
                          .window = q.job.backfill_window,
                          .likely_ends = q.view.likely_ends(q.work.guess)};
  WaitDecision& wait = q.work.wait;
  q.snapshot.planner.decide(q.policy.place, patience, q.request_for(demand, time), q.view.states(),
                            q.placement, wait);
  if (wait.verdict != WaitVerdict::Wait || time > q.job.now) return wait.verdict;

  WaitHold& hold = wait.hold;
  const bool may_hold =
      q.job.backfill_window > 0 && q.work.waiters.can_afford(q.work, q.job, q.policy.place, wait);
  if (q.strict()) {
    if (!may_hold && q.job.question != RAILYARD_WILL_RUN) hold = {.since = hold.since};
    return WaitVerdict::Wait;
  }
  if (could_preempt_on(q, hold.planned)) return WaitVerdict::Start;
  // A job that fits before a maintenance window must not wait itself out of it.
  const bool safe = may_hold && q.stock.is_unreserved(hold.planned, hold.expected_at) &&
                    q.stock.is_unreserved(hold.kept, hold.deadline);
  return safe ? WaitVerdict::Wait : WaitVerdict::Start;
}

railyard_decision plan_wait(Question& q) {
  return plan(q, q.work.wait.hold).value_or(railyard_decision{RAILYARD_REFUSE});
}

std::optional<railyard_decision> wait_if_better(Question& q, const Demand& demand) {
  // Backfill also asks about later times, and does not say which. So only a real attempt to start
  // may begin a bounded wait or give it other nodes, and the answer "now" brings one about.
  const bool unsure = q.job.question == RAILYARD_BACKFILL && !q.strict();
  const WaitHold* held = q.work.waiters.hold_of(q.job.id);
  if (unsure && held == nullptr) return std::nullopt;
  const WaitVerdict verdict = weigh_waiting(q, demand, q.job.now);
  if (verdict == WaitVerdict::Start) return std::nullopt;
  if (verdict == WaitVerdict::Never) return q.refuse(demand);
  if (unsure && !takes_no_new_node(q.work.wait.hold, *held)) {
    // It goes on to plan an array's further tasks under the same id, and they hold nothing.
    return q.job.more_tasks ? std::optional(railyard_decision{RAILYARD_REFUSE}) : std::nullopt;
  }
  if (q.job.question == RAILYARD_WILL_RUN) return plan_wait(q);
  note_waiting(q.work, q.job, q.placement, q.work.wait);
  // Without backfill, no job behind this one could start.
  return q.job.backfill_window > 0 ? plan_wait(q) : railyard_decision{RAILYARD_SET_ASIDE};
}

std::optional<railyard_decision> plan_held_nodes(Question& q) {
  const WaitHold* held = q.work.waiters.hold_of(q.job.id);
  if (held == nullptr || held->kept.empty() || held->expected_at <= q.job.now) return std::nullopt;
  return plan(q, *held);
}

}  // namespace railyard
