#include "plugin/engine/selection.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <string_view>

#include "plugin/engine/notes.h"
#include "plugin/engine/patience.h"
#include "plugin/engine/preemption.h"
#include "plugin/engine/question.h"

namespace railyard {
namespace {

/// Empty where the next way of answering should be tried.
using Attempt = std::optional<railyard_decision>;

// Slurm's own choice.

/// A job's segments must be whole, and a strict job starts on it only with the least hops and on
/// healthy nodes.
bool will_do(Question& q, const Answer& answer) {
  if (q.breaks_segments(answer)) return false;
  if (!q.strict() || q.job.question == RAILYARD_WILL_RUN || !q.stock.is_now(answer)) return true;
  Placement& chosen = q.work.trial;
  chosen.nodes.clear();
  chosen.gpus.clear();
  for (const std::uint32_t index : answer.nodes) {
    if (q.work.binding.ids[index] != kNoNode) chosen.nodes.push_back(q.work.binding.ids[index]);
  }
  if (chosen.nodes.empty()) return true;
  q.view.look_now({});
  q.snapshot.placer.score(q.view.states(), chosen);
  const Demand demand = q.work.demands.empty() ? Demand{} : q.work.demands.back();
  q.snapshot.placer.arrange(q.request_for(demand, q.job.now), chosen);
  return q.judge(demand, chosen);
}

std::optional<Answer> let_stock_choose(Question& q, std::string_view why, bool now_only) {
  q.work.choice.leave_to_stock(why);
  const bool several = !q.work.demands.empty() && q.work.demands.front().min_nodes > 1;
  const auto healthy = several && !q.job.stock_only ? q.stock.chooses_healthy() : std::nullopt;
  return healthy ? healthy : q.stock.chooses(now_only);
}

railyard_decision fall_back(Question& q, std::string_view why) {
  const std::optional<Answer> answer = let_stock_choose(q, why, false);
  if (!answer && q.work.demands.empty()) return {RAILYARD_REFUSE};
  if (!answer || q.breaks_segments(*answer)) return q.refuse(q.work.demands.front());
  if (will_do(q, *answer)) return q.stock.accept(*answer);
  // Nothing says when Slurm's own choice will be a better one, so there are no nodes to keep.
  note_waiting(q.work, q.job, q.work.trial,
               {.hold = {.since = waiting_since(q.job).value_or(q.job.now)}});
  return {RAILYARD_SET_ASIDE};
}

// When will it run? Backfill must reserve the nodes that the job will be given, so the engine picks
// them too.

/// The first time from `time` on at which the engine can place the job. It leaves the view and the
/// placement at that time. Whole segments may come well after enough nodes have room.
std::optional<Seconds> place_earliest(Question& q, const Demand& demand, Seconds time) {
  const auto fits_at = [&](Seconds when) {
    q.view.look_at(demand, when);
    return q.place(demand, when, q.placement);
  };
  if (fits_at(time)) return time;
  if (q.segment() == 1) return std::nullopt;
  const std::span<const Seconds> later = q.view.room_times_after(time);
  const auto first = std::ranges::partition_point(later, std::not_fn(fits_at));
  return first != later.end() && fits_at(*first) ? std::optional(*first) : std::nullopt;
}

railyard_decision forecast(Question& q) {
  if (const Attempt decision = plan_held_nodes(q)) return *decision;
  // The last demand is the easiest to meet, and so the first that will be. But from its many
  // nodes Slurm may pick a scattered few, which a strict job would not take.
  const Demand& demand = q.strict() ? q.work.demands.front() : q.work.demands.back();
  if (const std::optional<Seconds> room = q.view.first_room(demand)) {
    if (const auto time = place_earliest(q, demand, std::max(*room, q.job.not_before))) {
      const WaitVerdict verdict = q.strict() ? weigh_waiting(q, demand, *time) : WaitVerdict::Start;
      if (verdict == WaitVerdict::Never) return q.refuse(demand);
      if (verdict == WaitVerdict::Wait) return plan_wait(q);
      if (const auto answer = q.stock.plans_on(q.placement.nodes)) return q.stock.accept(*answer);
    }
  }
  const std::optional<Answer> answer = q.stock.chooses(false);
  return answer && will_do(q, *answer) ? q.stock.accept(*answer) : q.refuse(demand);
}

// Can it start now? Every forecast begins with this too.

/// The component of a heterogeneous job that starts first leaves the most room for the others.
std::optional<std::uint32_t> island_for_component(Question& q) {
  if (!q.job.heterogeneous || q.snapshot.islands == 1) return std::nullopt;
  const NodeId node = q.job.has_companion ? q.work.binding.ids.at(q.job.companion) : kNoNode;
  if (node != kNoNode) return q.snapshot.island_of(node);
  q.view.look_now(q.work.demands.front());
  return q.view.roomiest_island(q.snapshot);
}

/// Nodes that the map lacks come first where Slurm's own rules say so, and for a one-node job,
/// which has no use for the fabric.
Attempt prefer_unmapped(Question& q, const Demand& demand) {
  const std::span<const railyard_node> unmapped = q.view.unmapped();
  if (unmapped.empty()) return std::nullopt;
  std::uint32_t heaviest = 0;
  for (const NodeId node : q.placement.nodes) {
    heaviest = std::max(heaviest, q.view.states()[index_of(node)].weight);
  }
  const std::uint32_t lightest = std::ranges::min(unmapped, {}, &railyard_node::weight).weight;
  if (lightest < heaviest || q.placement.nodes.size() < demand.max_nodes ||
      std::ranges::any_of(unmapped, &railyard_node::required)) {
    return fall_back(q, "unmapped");
  }
  if (demand.max_nodes > 1 || !q.view.required().empty() || lightest > heaviest) return {};
  const std::optional<Answer> answer = q.stock.starts_among(unmapped);
  if (!answer) return std::nullopt;
  q.work.choice.leave_to_stock("unmapped");
  return q.stock.accept(*answer);
}

/// The engine cannot see all that Slurm checks, and what it misses lies on shared nodes. So a
/// refusal first rules out the shared nodes of that placement, and then all of them.
Attempt offer(Question& q, const Demand& demand) {
  if (const Attempt decision = prefer_unmapped(q, demand)) return decision;
  // Steering changes node records for a moment, and sched/builtin asks with no write lock on them.
  const bool steer = demand.gpus > 0 && !q.job.exclusive && q.job.gpus_per_socket == 0 &&
                     q.job.question != RAILYARD_WILL_RUN;
  for (bool first = true;; first = false) {
    if (const Attempt decision = wait_if_better(q, demand)) return decision;
    if (const auto answer = q.stock.starts_on(q.placement, steer)) return q.stock.accept(*answer);
    bool fewer = false;
    for (const NodeId node : first ? q.placement.nodes : q.work.binding.ids) {
      fewer |= node != kNoNode && q.view.rule_out_if_shared(node);
    }
    if (!fewer || !q.place(demand, q.job.now, q.work.trial)) break;
    std::swap(q.placement, q.work.trial);
  }
  const auto answer = steer && !q.strict() ? q.stock.starts_on(q.placement, false) : std::nullopt;
  return answer ? Attempt(q.stock.accept(*answer)) : std::nullopt;
}

/// Empty when the engine finds no room.
Attempt start_on_own_choice(Question& q) {
  bool rejected = false;
  for (std::optional<std::uint32_t> island = island_for_component(q);; island.reset()) {
    for (const Demand& demand : q.work.demands) {
      q.view.look_now(demand);
      if (island) q.view.keep_to_island(q.snapshot, *island);
      if (!q.place(demand, q.job.now, q.placement)) continue;
      if (const Attempt decision = offer(q, demand)) return decision;
      rejected = true;
    }
    if (!island) return rejected ? Attempt(fall_back(q, "rejected")) : std::nullopt;
  }
}

railyard_decision start_or_forecast(Question& q) {
  if (const Attempt decision = start_on_own_choice(q)) return *decision;
  const bool later_will_do = !q.runs_now() && !q.job.now_only && !q.job.can_preempt;
  if (q.job.can_preempt || !q.view.too_few_gpus()) {
    const std::string_view why = !q.view.unmapped().empty() ? "unmapped"
                                 : q.job.can_preempt        ? "preemption"
                                 : q.segment() > 1          ? "segment"
                                                            : "uneven";
    std::optional<Answer> answer = let_stock_choose(q, why, later_will_do);
    if (answer && q.job.can_preempt && q.stock.is_now(*answer)) answer = choose_victims(q, *answer);
    if (answer && will_do(q, *answer)) return q.stock.accept(*answer);
  }
  return later_will_do ? forecast(q) : q.refuse(q.work.demands.front());
}

// The questions in which the engine chooses nothing.

railyard_decision could_run(Question& q) {
  // Slurm checks limits against the node count of the answer, which must not depend on our pick.
  const bool fixed = !q.job.stock_only && q.job.min_nodes == q.job.max_nodes && q.job.switches == 0;
  if (fixed) q.read_cluster();
  const auto answer =
      fixed && !q.work.demands.empty() ? q.stock.could_run_on_a_few() : std::nullopt;
  return answer ? q.stock.accept(*answer) : railyard_decision{RAILYARD_PASS};
}

/// For a job that Slurm places by itself, but not on the nodes that waiting jobs have closed.
railyard_decision stand_aside(Question& q) {
  if (!q.view.narrowed()) return {RAILYARD_PASS};
  const std::optional<Answer> answer = q.stock.chooses_freely();
  return answer ? q.stock.accept(*answer) : railyard_decision{RAILYARD_REFUSE};
}

/// The job cannot do without held nodes. Backfill still plans it, for when they are free again.
railyard_decision follow_waiting_jobs(Question& q, Seconds until) {
  const auto answer = q.runs_now() || q.job.now_only ? std::nullopt : q.stock.ignores_holds();
  if (!answer) return {RAILYARD_REFUSE};
  return q.stock.accept(*answer, std::max({answer->start, until, q.job.now + 1}));
}

railyard_decision shadow(Question& q) {
  const std::optional<Answer> answer = q.stock.chooses_freely();
  if (!answer) return {RAILYARD_REFUSE};
  for (const Demand& demand : q.work.demands) {
    q.view.look_now(demand);
    if (!q.place(demand, q.job.now, q.placement)) continue;
    const WaitDecision& wait = q.work.wait;
    if (weigh_waiting(q, demand, q.job.now) == WaitVerdict::Wait &&
        wait.hold.expected_at < kForever) {
      q.placement = wait.planned;
      q.work.choice.would_wait = wait.hold.expected_at - q.job.now;
    }
    break;
  }
  return q.stock.accept(*answer);
}

}  // namespace

railyard_decision select_nodes_for(Workspace& work, const railyard_job& job) {
  Question q(work, job);
  work.choice.leave_to_stock(q.rails == RailsMode::Off ? "off"
                             : job.other_topology      ? "topology"
                                                       : "");
  const bool in_shadow = q.policy.mode == Mode::Shadow;
  const bool aside = q.rails == RailsMode::Off || job.other_topology ||
                     (in_shadow && (!q.runs_now() || job.stock_only));
  if (job.question == RAILYARD_COULD_RUN) {
    return aside ? railyard_decision{RAILYARD_PASS} : could_run(q);
  }
  const Waiters::Restriction held = work.waiters.restriction_for(work, job);
  if (aside && held.access.empty()) return {RAILYARD_PASS};
  q.read_cluster(held.access);
  if (q.view.starved_by_holds()) return follow_waiting_jobs(q, held.until);
  if (aside) return stand_aside(q);
  if (in_shadow) return shadow(q);
  if (job.stock_only) return fall_back(q, "request");
  if (work.demands.empty()) return fall_back(q, "uneven");
  return job.not_before > job.now ? forecast(q) : start_or_forecast(q);
}

}  // namespace railyard
