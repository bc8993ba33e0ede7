// select_nodes_for: the answer to each kind of question that Slurm asks about a job.

#include <algorithm>
#include <optional>
#include <string_view>

#include "plugin/engine/question.h"

namespace railyard {
namespace {

/// Empty where the next way of answering should be tried.
using Attempt = std::optional<Decision>;

const Decision kPass{{RAILYARD_PASS}};
const Decision kRefusal{{RAILYARD_REFUSE}};

/// As Slurm plans a job that follows one with no time limit.
constexpr Seconds kUnknownEnd = 365 * 24 * 3600;

bool takes_later_start(const Question& q) { return !q.runs_now() && !q.job.now_only; }

// When will it run? Backfill must reserve the nodes that the job will be given, so the engine picks
// them too.

struct Plan {
  Seconds time = 0;
  Placement placement;
};

/// The first time from `time` on at which idle nodes make a placement that the job would take.
/// Backfill reserves whole nodes, and idle ones need no search for aligned GPUs.
std::optional<Plan> plan_on_idle_nodes(const Question& q, const Demand& demand, Seconds time) {
  std::optional<Plan> plan;
  const auto fits_at = [&](Seconds when) {
    View view = q.cluster.view(demand, when);
    view.rule_out_all_shared();
    std::optional<Placement> placement = q.place(view);
    if (!placement || !q.is_good_enough(view, *placement)) return false;
    plan = {when, std::move(*placement)};
    return true;
  };
  if (time > q.job.now && fits_at(time)) return plan;
  const std::vector<Seconds> later = q.cluster.ends_after(time);
  if (later.empty()) return std::nullopt;
  // Each step is a search. With more ends than they can tell apart, the forecast is late, which
  // matters most where backfill acts on it.
  const int steps = q.job.question == RAILYARD_BACKFILL ? 10 : demand.min_nodes > kLargeJob ? 1 : 6;
  if (first_that_serves(later, steps, fits_at) == later.back()) fits_at(later.back());
  return plan;
}

/// Slurm knows nothing of what waiting jobs keep, or of what a job's options insist on, so there
/// the engine's time counts.
Attempt plan_own_choice(Question& q, const Demand& demand, Seconds room) {
  const auto accept = [&](const std::optional<Answer>& answer, Seconds time) -> Attempt {
    if (!answer) return std::nullopt;
    return q.stock.accept(*answer, {}, std::min(time, q.job.now + kUnknownEnd));
  };
  if (!q.strict()) {
    const View view = q.cluster.view(demand, room);
    if (const std::optional<Placement> placement = q.place(view)) {
      // A wait that is planned idles no GPUs, since backfill fills the time.
      if (const std::optional<Wait> wait = worthwhile_wait(q, view, *placement)) {
        const std::optional<Answer> later = q.stock.plans_on(wait->awaited.nodes, true);
        if (later) return accept(later, wait->expected);
      }
      return accept(q.stock.plans_on(placement->nodes), q.work.ledger.any_kept() ? room : 0);
    }
    if (q.job.segment < 2) return std::nullopt;
  }
  // Whole segments, or a strict job's best, may come well after mere room.
  if (const std::optional<Plan> plan = plan_on_idle_nodes(q, demand, room)) {
    return accept(q.stock.plans_on(plan->placement.nodes, true), plan->time);
  }
  return q.strict() && q.best(demand) ? Attempt(kRefusal) : std::nullopt;
}

Decision forecast(Question& q) {
  // The last demand is the easiest to meet, and so the first that will be. But from its many
  // nodes Slurm may pick a scattered few, which a strict job would not take.
  const Demand& demand = q.strict() ? q.demands.front() : q.demands.back();
  if (const std::optional<Seconds> room = q.cluster.first_room(demand)) {
    const Attempt decision = plan_own_choice(q, demand, std::max(*room, q.job.not_before));
    if (decision) return *decision;
  }
  const std::optional<Answer> answer = q.stock.chooses(false);
  return answer && !q.breaks_segments(*answer) ? q.stock.accept(*answer) : kRefusal;
}

/// For a job that stock Slurm would start, but that its own option `why` holds back. It keeps
/// nothing, and is planned like any job whose resources are not free yet.
Decision hold_back(Question& q, const char* why) {
  if (q.job.question != RAILYARD_WILL_RUN) {
    const JobNote before = readable_note(q.job.comment).value_or(JobNote{});
    write_note(q.work, q.job.id, q.job.comment,
               {.kind = NoteKind::Waiting,
                .why = why,
                .since = before.since.value_or(q.job.now),
                .request = q.job.request});
  }
  return takes_later_start(q) ? forecast(q) : kRefusal;
}

// Slurm's own choice.

/// Whether a strict job would take it.
bool is_good_enough(const Question& q, const Answer& answer) {
  if (!q.strict() || !q.stock.is_now(answer)) return true;
  const View view = q.cluster.view(q.demands.front());
  const std::optional<Placement> chosen = q.score(view, answer);
  return !chosen || q.is_good_enough(view, *chosen);
}

std::optional<Answer> let_stock_choose(Question& q, bool now_only) {
  const bool several = !q.demands.empty() && q.demands.front().min_nodes > 1;
  const auto healthy = several && !q.job.stock_only ? q.stock.chooses_healthy() : std::nullopt;
  return healthy ? healthy : q.stock.chooses(now_only);
}

/// Where the engine is unsure, even a strict job gets what Slurm gives it.
Decision fall_back(Question& q, std::string_view why) {
  const std::optional<Answer> answer = let_stock_choose(q, false);
  if (!answer) return kRefusal;
  const bool binds = !q.job.stock_only && !q.demands.empty();
  return binds && q.breaks_segments(*answer) ? hold_back(q, "segment")
                                             : q.stock.accept(*answer, {why});
}

// Can it start now? Every forecast begins with this too.

/// The components of a heterogeneous job go to one island. The first to start takes the one with
/// the most usable nodes, which leaves the most room for the others.
std::optional<std::uint32_t> island_for_component(const Question& q) {
  if (!q.job.heterogeneous || q.snapshot.islands == 1) return std::nullopt;
  const NodeId node = q.job.has_companion ? q.work.binding.ids.at(q.job.companion) : kNoNode;
  if (node != kNoNode) return q.snapshot.island_of(node);
  const View view = q.cluster.view(q.demands.front());
  std::vector<std::uint32_t> usable(q.snapshot.islands);
  for (std::uint32_t i = 0; i < view.states.size(); ++i) {
    if (view.states[i].usable) ++usable[q.snapshot.island_of(NodeId{i})];
  }
  return std::ranges::max_element(usable) - usable.begin();
}

/// Nodes that the map lacks come first where Slurm's own rules say so, and for a one-node job,
/// which has no use for the fabric.
Attempt prefer_unmapped(Question& q, const View& view, const Placement& placement) {
  if (view.unmapped.empty()) return std::nullopt;
  const std::uint32_t heaviest = view.heaviest(placement.nodes);
  const std::uint32_t lightest = std::ranges::min(view.unmapped, {}, &railyard_node::weight).weight;
  if (lightest < heaviest || placement.nodes.size() < view.demand.max_nodes ||
      std::ranges::any_of(view.unmapped, &railyard_node::required)) {
    return fall_back(q, "unmapped");
  }
  if (view.demand.max_nodes > 1 || !view.required.empty() || lightest > heaviest) return {};
  const std::optional<Answer> answer = q.stock.starts_among(view.unmapped);
  return answer ? Attempt(q.stock.accept(*answer, {"unmapped"})) : std::nullopt;
}

/// The engine cannot see all that Slurm checks, and what it misses lies on shared nodes. So a
/// refusal first rules out the shared nodes of that placement, and then all of them.
Attempt propose(Question& q, View view, Placement placement) {
  const bool steer = q.steers(view.demand);
  const auto start = [&](bool steered) -> Attempt {
    const std::optional<Answer> answer = q.stock.starts_on(placement, steered);
    return answer ? Attempt(q.stock.accept(*answer, {.placement = placement})) : std::nullopt;
  };
  for (bool first = true;; first = false) {
    if (!q.is_good_enough(view, placement)) return hold_back(q, "strict");
    // Backfill also asks about later times, and does not say which. Its answer "now" brings about a
    // real attempt to start.
    if (q.job.question != RAILYARD_BACKFILL) {
      placement = q.judged(view, std::move(placement));
      if (Attempt decision = wait_if_better(q, view, placement)) return decision;
    }
    if (Attempt decision = start(steer)) return decision;
    bool fewer = !first && view.rule_out_all_shared();
    for (const NodeId node : placement.nodes) fewer |= view.rule_out_if_shared(node);
    std::optional<Placement> next = fewer ? q.place(view) : std::nullopt;
    if (fewer && !next && q.strict()) return hold_back(q, "strict");
    if (!next) return steer ? start(false) : std::nullopt;
    placement = std::move(*next);
  }
}

/// Empty when the engine finds no room.
Attempt start_on_own_choice(Question& q) {
  bool rejected = false;
  for (std::optional<std::uint32_t> island = island_for_component(q);; island.reset()) {
    for (const Demand& demand : q.demands) {
      View view = q.cluster.view(demand);
      for (std::uint32_t i = 0; island && i < view.states.size(); ++i) {
        view.states[i].usable &= q.snapshot.island_of(NodeId{i}) == *island;
      }
      std::optional<Placement> placement = q.place(view);
      if (!placement) continue;
      if (Attempt decision = prefer_unmapped(q, view, *placement)) return decision;
      if (Attempt decision = propose(q, std::move(view), std::move(*placement))) return decision;
      rejected = true;
    }
    if (!island) return rejected ? Attempt(fall_back(q, "rejected")) : std::nullopt;
  }
}

/// The engine has found no room for the job's segments, so it would not take Slurm's own choice.
bool only_segments_can_serve(const Question& q) {
  const Demand& demand = q.demands.front();
  if (q.job.segment < 2 || q.job.segment > demand.min_nodes || q.job.can_preempt) return false;
  return (q.snapshot.all_in_domains && q.demands.size() == 1) || (q.strict() && q.best(demand));
}

Decision start_or_forecast(Question& q) {
  if (Attempt decision = start_on_own_choice(q)) return std::move(*decision);
  const bool later_will_do = takes_later_start(q) && !q.job.can_preempt;
  if (q.job.can_preempt || !q.cluster.too_few_gpus()) {
    const bool unmapped = q.cluster.has_unmapped_room(q.demands.back());
    if (!unmapped && only_segments_can_serve(q)) {
      return hold_back(q, q.snapshot.all_in_domains ? "segment" : "strict");
    }
    std::optional<Answer> answer = let_stock_choose(q, later_will_do);
    if (answer && q.job.can_preempt && q.stock.is_now(*answer)) answer = choose_victims(q, *answer);
    if (answer && q.breaks_segments(*answer)) return hold_back(q, "segment");
    if (answer && !is_good_enough(q, *answer)) return hold_back(q, "strict");
    const std::string_view why = unmapped                 ? "unmapped"
                                 : q.job.can_preempt      ? "preemption"
                                 : q.job.segment > 1      ? "segment"
                                 : q.snapshot.islands > 1 ? "islands"
                                                          : "uneven";
    if (answer) return q.stock.accept(*answer, {why});
  }
  return later_will_do ? forecast(q) : kRefusal;
}

/// A job that waits comes to this outside the order of the queue, so it may neither preempt, nor
/// take what Slurm would choose, nor grow. If it has lost its GPUs, it goes back into the queue.
Decision look_again(Workspace& work, const railyard_job& job, const Waiter& waiter) {
  Question q(work, job, offer_to_waiter(work, job, waiter));
  const std::uint32_t kept = waiter.kept.size();
  for (Demand demand : q.demands) {
    demand.max_nodes = std::clamp(kept, demand.min_nodes, demand.max_nodes);
    View view = q.cluster.view(demand);
    std::optional<Placement> placement = q.place(view);
    if (!placement) continue;
    if (Attempt decision = propose(q, std::move(view), std::move(*placement))) return *decision;
  }
  return kRefusal;
}

bool has_room(const Question& q, std::optional<Seconds> time) {
  return std::ranges::any_of(q.demands, [&](const Demand& demand) {
    return q.place(q.cluster.view(demand, time)).has_value();
  });
}

// The questions in which the engine chooses nothing.

Decision could_run(Workspace& work, const railyard_job& job) {
  // Slurm checks limits against the node count of the answer, which must not depend on our pick.
  const bool fixed = job.min_nodes == job.max_nodes && job.switches == 0;
  // Later on, Slurm would answer a refusal by holding the job, which no repair of the map undoes.
  const bool has_segments =
      job.segment > 1 && job.just_submitted && !work.snapshot->map->domains.empty();
  if (job.stock_only || (!fixed && !has_segments)) return kPass;
  Question q(work, job);
  if (q.demands.empty()) return kPass;
  // This is what refuses a job at its submission.
  if (has_segments && !has_room(q, kForever) &&
      q.cluster.view(q.demands.back(), kForever).unmapped.empty()) {
    const std::optional<Answer> answer = q.stock.could_run_anywhere();
    return answer && !q.breaks_segments(*answer) ? q.stock.accept(*answer) : kRefusal;
  }
  const auto answer = fixed ? q.stock.could_run_on_a_few(q.demands.front()) : std::nullopt;
  return answer ? q.stock.accept(*answer) : kPass;
}

/// What the engine would have done.
Choice shadow_choice(const Question& q) {
  for (const Demand& demand : q.demands) {
    const View view = q.cluster.view(demand);
    std::optional<Placement> placement = q.place(view);
    if (!placement) continue;
    Choice choice{.placement = q.judged(view, std::move(*placement))};
    const std::optional<Wait> wait = worthwhile_wait(q, view, choice.placement);
    return wait ? Choice{.placement = wait->awaited, .would_wait = wait->expected - q.job.now}
                : choice;
  }
  return {};
}

}  // namespace

Decision select_nodes_for(Workspace& work, const railyard_job& job) {
  const JobPolicy policy = work.snapshot->policy_for(job);
  const bool runs_now = job.question == RAILYARD_RUN_NOW;
  const bool in_shadow = policy.mode == Mode::Shadow;
  const bool in_blocks = job.topology == RAILYARD_BLOCKS;
  const bool aside = !why_left_alone(job, policy).empty() ||
                     (in_shadow && (!runs_now || job.stock_only)) ||
                     (in_blocks && (!runs_now || in_shadow));
  if (job.question == RAILYARD_COULD_RUN) return aside ? kPass : could_run(work, job);
  const bool could_preempt_waiters = work.waiters.enter_for(work, job, false);
  const Waiter* waiter = work.waiters.find(job.id);
  if (waiter != nullptr && !waiter->kept.empty() && runs_now) return look_again(work, job, *waiter);
  if (aside && !work.ledger.any_kept()) return kPass;
  // A waiting job loses less by being preempted than a running one.
  if (could_preempt_waiters && !has_room(Question(work, job), {}))
    work.waiters.enter_for(work, job, true);
  Question q(work, job);
  if (aside || in_shadow) {
    // Slurm places the job by itself, but not on the GPUs that waiting jobs keep.
    const std::optional<Answer> answer = q.stock.chooses_freely();
    return answer ? q.stock.accept(*answer, aside ? Choice{} : shadow_choice(q)) : kRefusal;
  }
  if (in_blocks) return start_within_blocks(q);
  if (job.stock_only) return fall_back(q, "request");
  if (q.demands.empty()) return fall_back(q, "uneven");
  return job.not_before > job.now ? forecast(q) : start_or_forecast(q);
}

}  // namespace railyard
