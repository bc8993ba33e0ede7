#include "plugin/engine/selection.h"

#include <algorithm>
#include <optional>
#include <string_view>

#include "plugin/engine/notes.h"
#include "plugin/engine/preemption.h"
#include "plugin/engine/question.h"
#include "plugin/engine/waiting.h"
#include "topo/place/bisection.h"

namespace railyard {
namespace {

/// Empty where the next way of answering should be tried.
using Attempt = std::optional<railyard_decision>;

/// As Slurm plans a job that follows one with no time limit.
constexpr Seconds kUnknownEnd = 365 * 24 * 3600;

bool takes_later_start(const Question& q) { return !q.runs_now() && !q.job.now_only; }

// When will it run? Backfill must reserve the nodes that the job will be given, so the engine picks
// them too.

/// The first time from `time` on at which idle nodes make a placement that the job would take,
/// which it leaves in `q`. Backfill reserves whole nodes, and idle ones need no search for aligned
/// GPUs.
std::optional<Seconds> place_on_idle_nodes(Question& q, const Demand& demand, Seconds time) {
  const auto fits_at = [&](Seconds when) {
    q.view.look_at(demand, when);
    q.view.rule_out_all_shared();
    if (!q.place(demand, when, q.work.trial) || !q.is_good_enough(demand, q.work.trial)) {
      return false;
    }
    std::swap(q.placement, q.work.trial);
    return true;
  };
  if (time > q.job.now && fits_at(time)) return time;
  const std::span<const Seconds> later = q.view.ends_after(time);
  if (later.empty()) return std::nullopt;
  // Each step is a search. With more ends than they can tell apart, the forecast is late, which
  // matters most where backfill acts on it.
  const int steps = q.job.question == RAILYARD_BACKFILL ? 10 : demand.min_nodes > kLargeJob ? 1 : 6;
  const Seconds first = first_that_serves(later, steps, fits_at);
  return first < later.back() || fits_at(first) ? std::optional(first) : std::nullopt;
}

/// Slurm knows nothing of what waiting jobs keep, or of what a job's options insist on, so there
/// the engine's time counts.
Attempt plan_own_choice(Question& q, const Demand& demand, Seconds room) {
  const auto within_reach = [&](Seconds time) { return std::min(time, q.job.now + kUnknownEnd); };
  if (!q.strict()) {
    q.view.look_at(demand, room);
    if (q.place(demand, room, q.placement)) {
      const std::optional<Answer> answer = q.stock.plans_on(q.placement.nodes);
      if (!answer) return std::nullopt;
      return q.stock.accept(*answer, q.work.ledger.any_kept() ? within_reach(room) : 0);
    }
    if (q.job.segment < 2) return std::nullopt;
  }
  // Whole segments, or a strict job's best, may come well after mere room.
  const std::optional<Seconds> time = place_on_idle_nodes(q, demand, room);
  if (!time)
    return q.strict() && q.find_best(demand) ? Attempt(railyard_decision{RAILYARD_REFUSE})
                                             : std::nullopt;
  const std::optional<Answer> answer = q.stock.could_run_on(q.placement.nodes);
  return answer ? Attempt(q.stock.accept(*answer, within_reach(*time))) : std::nullopt;
}

railyard_decision forecast(Question& q) {
  // The last demand is the easiest to meet, and so the first that will be. But from its many
  // nodes Slurm may pick a scattered few, which a strict job would not take.
  const Demand& demand = q.strict() ? q.work.demands.front() : q.work.demands.back();
  if (const std::optional<Seconds> room = q.view.first_room(demand)) {
    const Attempt decision = plan_own_choice(q, demand, std::max(*room, q.job.not_before));
    if (decision) return *decision;
  }
  const std::optional<Answer> answer = q.stock.chooses(false);
  if (!answer || q.breaks_segments(*answer)) return {RAILYARD_REFUSE};
  return q.stock.accept(*answer);
}

/// For a job that stock Slurm would start, but that its own option `why` holds back. It keeps
/// nothing, and is planned like any job whose resources are not free yet.
railyard_decision hold_back(Question& q, const char* why) {
  if (q.job.question != RAILYARD_WILL_RUN) {
    const JobNote before = readable_note(q.job.comment).value_or(JobNote{});
    write_note(q.work, q.job.id, q.job.comment,
               {.kind = NoteKind::Waiting,
                .why = why,
                .since = before.since.value_or(q.job.now),
                .request = q.job.request});
  }
  return takes_later_start(q) ? forecast(q) : railyard_decision{RAILYARD_REFUSE};
}

// Slurm's own choice.

/// Whether a strict job would take it. Its GPUs are not known yet, so only its nodes count.
bool is_good_enough(Question& q, const Answer& answer) {
  if (!q.strict() || !q.stock.is_now(answer)) return true;
  Placement& chosen = q.work.trial;
  chosen.nodes.clear();
  chosen.gpus.clear();
  for (const std::uint32_t index : answer.nodes) {
    if (q.work.binding.ids[index] == kNoNode) return true;
    chosen.nodes.push_back(q.work.binding.ids[index]);
  }
  q.view.look_now({});
  q.snapshot.placer.score(q.view.states(), chosen);
  q.snapshot.placer.arrange(q.request_for(q.work.demands.back(), q.job.now), chosen);
  return q.is_good_enough(q.work.demands.front(), chosen);
}

std::optional<Answer> let_stock_choose(Question& q, std::string_view why, bool now_only) {
  q.work.choice.leave_to_stock(why);
  const bool several = !q.work.demands.empty() && q.work.demands.front().min_nodes > 1;
  const auto healthy = several && !q.job.stock_only ? q.stock.chooses_healthy() : std::nullopt;
  return healthy ? healthy : q.stock.chooses(now_only);
}

/// Where the engine is unsure, even a strict job gets what Slurm gives it.
railyard_decision fall_back(Question& q, std::string_view why) {
  const std::optional<Answer> answer = let_stock_choose(q, why, false);
  if (!answer) return {RAILYARD_REFUSE};
  const bool binds = !q.job.stock_only && !q.work.demands.empty();
  return binds && q.breaks_segments(*answer) ? hold_back(q, "segment") : q.stock.accept(*answer);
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
  const bool steer = q.steers(demand);
  for (bool first = true;; first = false) {
    if (!q.is_good_enough(demand, q.placement)) return hold_back(q, "strict");
    if (const Attempt decision = wait_if_better(q, demand)) return decision;
    if (const auto answer = q.stock.starts_on(q.placement, steer)) return q.stock.accept(*answer);
    if (first && q.strict()) q.view.look_now(demand);
    bool fewer = !first && q.view.rule_out_all_shared();
    for (const NodeId node : q.placement.nodes) fewer |= q.view.rule_out_if_shared(node);
    if (!fewer) break;
    if (!q.place(demand, q.job.now, q.work.trial)) {
      if (q.strict()) return hold_back(q, "strict");
      break;
    }
    std::swap(q.placement, q.work.trial);
  }
  const auto answer = steer ? q.stock.starts_on(q.placement, false) : std::nullopt;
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
      if (const Attempt decision = prefer_unmapped(q, demand)) return decision;
      if (const Attempt decision = offer(q, demand)) return decision;
      rejected = true;
    }
    if (!island) return rejected ? Attempt(fall_back(q, "rejected")) : std::nullopt;
  }
}

/// After the engine has found no room, whether any choice of Slurm's would break the job's
/// segments.
bool only_segments_can_serve(const Question& q) {
  return q.job.segment > 1 && q.snapshot.all_in_domains && q.view.unmapped().empty() &&
         !q.job.can_preempt && q.work.demands.size() == 1 &&
         q.job.segment <= q.work.demands.front().min_nodes;
}

railyard_decision start_or_forecast(Question& q) {
  if (const Attempt decision = start_on_own_choice(q)) return *decision;
  const bool later_will_do = takes_later_start(q) && !q.job.can_preempt;
  if (q.job.can_preempt || !q.view.too_few_gpus()) {
    if (only_segments_can_serve(q)) return hold_back(q, "segment");
    const std::string_view why = !q.view.unmapped().empty() ? "unmapped"
                                 : q.job.can_preempt        ? "preemption"
                                 : q.job.segment > 1        ? "segment"
                                 : q.snapshot.islands > 1   ? "islands"
                                                            : "uneven";
    std::optional<Answer> answer = let_stock_choose(q, why, later_will_do);
    if (answer && q.job.can_preempt && q.stock.is_now(*answer)) answer = choose_victims(q, *answer);
    if (answer && q.breaks_segments(*answer)) return hold_back(q, "segment");
    if (answer && !is_good_enough(q, *answer)) return hold_back(q, "strict");
    if (answer) return q.stock.accept(*answer);
  }
  return later_will_do ? forecast(q) : railyard_decision{RAILYARD_REFUSE};
}

/// A job that waits comes to this outside the order of the queue, so it may neither preempt nor
/// take what Slurm would choose. If it has lost its GPUs, it goes back into the queue.
railyard_decision look_again(Question& q, const Waiter& waiter) {
  q.read_cluster();
  limit_offer_to_waiter(q, waiter);
  for (const Demand& demand : q.work.demands) {
    q.view.look_now(demand);
    if (!q.place(demand, q.job.now, q.placement)) continue;
    if (const Attempt decision = offer(q, demand)) return *decision;
  }
  return {RAILYARD_REFUSE};
}

/// Whether any of its demands fits, now or on the idle cluster.
bool has_room(Question& q, bool when_idle) {
  return std::ranges::any_of(q.work.demands, [&](const Demand& demand) {
    when_idle ? q.view.look_at(demand, kForever) : q.view.look_now(demand);
    return q.place(demand, q.job.now, q.work.trial);
  });
}

// The questions in which the engine chooses nothing.

railyard_decision could_run(Question& q) {
  // Slurm checks limits against the node count of the answer, which must not depend on our pick.
  const bool fixed = !q.job.stock_only && q.job.min_nodes == q.job.max_nodes && q.job.switches == 0;
  // Later on, Slurm would answer a refusal by holding the job, which no repair of the map undoes.
  const bool has_segments = q.job.segment > 1 && q.job.just_submitted && !q.job.stock_only &&
                            !q.snapshot.map->domains.empty();
  if (fixed || has_segments) q.read_cluster();
  // This is what refuses a job at its submission.
  if (has_segments && !q.work.demands.empty() && !has_room(q, true) && q.view.unmapped().empty()) {
    const std::optional<Answer> answer = q.stock.could_run_anywhere();
    return answer && !q.breaks_segments(*answer) ? q.stock.accept(*answer)
                                                 : railyard_decision{RAILYARD_REFUSE};
  }
  const auto answer =
      fixed && !q.work.demands.empty() ? q.stock.could_run_on_a_few() : std::nullopt;
  return answer ? q.stock.accept(*answer) : railyard_decision{RAILYARD_PASS};
}

/// For a job that Slurm places by itself, but not on the GPUs that waiting jobs keep.
railyard_decision stand_aside(Question& q) {
  const std::optional<Answer> answer = q.stock.chooses_freely();
  return answer ? q.stock.accept(*answer) : railyard_decision{RAILYARD_REFUSE};
}

railyard_decision shadow(Question& q) {
  const std::optional<Answer> answer = q.stock.chooses_freely();
  if (!answer) return {RAILYARD_REFUSE};
  for (const Demand& demand : q.work.demands) {
    q.view.look_now(demand);
    if (!q.place(demand, q.job.now, q.placement)) continue;
    if (const std::optional<Wait> wait = worthwhile_wait(q, demand)) {
      q.placement = wait->awaited;
      q.work.choice.would_wait = wait->expected - q.job.now;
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
  const bool could_preempt_waiters = work.waiters.enter_for(work, job, false);
  const Waiter* waiter = work.waiters.find(job.id);
  if (waiter != nullptr && !waiter->kept.empty() && q.runs_now()) return look_again(q, *waiter);
  if (aside && !work.ledger.any_kept()) return {RAILYARD_PASS};
  q.read_cluster();
  // A waiting job loses less by it than a running one.
  if (could_preempt_waiters && !has_room(q, false)) {
    work.waiters.enter_for(work, job, true);
    q.read_cluster();
  }
  if (aside) return stand_aside(q);
  if (in_shadow) return shadow(q);
  if (job.stock_only) return fall_back(q, "request");
  if (work.demands.empty()) return fall_back(q, "uneven");
  return job.not_before > job.now ? forecast(q) : start_or_forecast(q);
}

}  // namespace railyard
