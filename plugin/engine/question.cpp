#include "plugin/engine/question.h"

#include <algorithm>
#include <utility>

#include "topo/base/error.h"
#include "topo/hints/plan.h"
#include "topo/place/objective.h"

namespace railyard {
namespace {

static_assert(kPlanVariablePrefix == RAILYARD_PLAN_PREFIX);

std::vector<NodeId> last_run_of(const Workspace& work, const railyard_job& job) try {
  std::vector<NodeId> nodes;
  if (job.last_plan == nullptr) return nodes;
  for (const PlannedNode& planned : decode_plan(job.last_plan).nodes) {
    const std::optional<NodeId> node = work.snapshot->names.find(planned.name);
    if (node && work.binding.has(*node)) nodes.push_back(*node);
  }
  std::ranges::sort(nodes);
  return nodes;
} catch (const InputError&) {
  // A newer release wrote it.
  return {};
}

RailsMode rails_mode_of(const railyard_job& job, const JobPolicy& policy) {
  const PlaceSettings& settings = policy.place;
  const RailsMode mode = rails_option(job).value_or(settings.default_rails);
  if (mode == RailsMode::Off || policy.mode == Mode::Off) return RailsMode::Off;
  // --switches is the user's own rule for waiting.
  const bool impatient = job.switches != 0 || job.immediate || job.backfill_window == 0 ||
                         (job.interactive && !settings.interactive_wait);
  const bool now = job.must_not_wait || job.stock_only || job.switches >= kAnySwitches ||
                   job.topology == RAILYARD_BLOCKS || (mode == RailsMode::Auto && impatient);
  return now ? RailsMode::Now : mode;
}

}  // namespace

std::string_view why_left_alone(const railyard_job& job, const JobPolicy& policy) {
  if (rails_mode_of(job, policy) == RailsMode::Off) return "off";
  return job.topology == RAILYARD_OTHER_TOPOLOGY ? "topology" : "";
}

Question::Question(Workspace& workspace, const railyard_job& asked,
                   std::vector<railyard_node> offered)
    : work(workspace),
      job(asked),
      snapshot(*work.snapshot),
      placer(snapshot.placer),
      policy(snapshot.policy_for(job)),
      rails(rails_mode_of(job, policy)),
      cluster(work, job, std::move(offered)),
      demands(list_demands(job, cluster.offered())),
      layout(demands.empty() ? std::nullopt
                             : layout_of(job, demands.front().min_nodes, cluster.offered())),
      last_run(last_run_of(work, job)),
      stock(work, job, cluster) {}

Problem Question::problem(const View& view) const {
  const Demand& demand = view.demand;
  return {{.min_nodes = demand.min_nodes,
           .max_nodes = demand.max_nodes,
           .gpus_per_node = job.exclusive && demand.gpus > 0 ? kAllGpus : demand.gpus,
           .required = view.required,
           .now = view.time && *view.time < kForever ? *view.time : job.now,
           .time_limit = job.time_limit == 0 ? kForever : job.time_limit,
           .max_groups = job.switches < kAnySwitches ? job.switches : 0,
           .segment = std::max(job.segment, 1U),
           .spares = spares_of(job, demand.min_nodes),
           .consecutive = job.contiguous ? work.binding.ids : std::span<const NodeId>(),
           .layout = layout ? &*layout : nullptr,
           .others = work.traffic.by_link(),
           .last_run = view.time ? std::span<const NodeId>() : last_run,
           .communication_share = policy.place.communication_share,
           .hops_first = strict(),
           // A job that has waited gets what it waited for, and blocks rank their offers by hops.
           .no_detour = work.waiters.find(job.id) != nullptr || job.topology == RAILYARD_BLOCKS},
          view.states};
}

std::optional<Placement> Question::score(const View& view, const Answer& answer) const {
  std::vector<NodeId> nodes = work.binding.nodes(answer.nodes);
  if (nodes.empty()) return std::nullopt;
  return placer.score(problem(view), {.nodes = std::move(nodes)});
}

Placement Question::judged(const View& view, Placement placement) const {
  if (placement.cost.exceeds_ideal()) {
    placement.cost = placer.cost_among(problem(view), cluster.permitted(view.demand), placement);
  }
  return placement;
}

const std::optional<Placement>& Question::best(const Demand& demand) const {
  if (!best_ || best_->first != demand) {
    best_.emplace(demand, place(cluster.with_withheld(cluster.view(demand, kForever))));
  }
  return best_->second;
}

bool Question::is_good_enough(const View& view, const Placement& placement) const {
  if (!strict()) return true;
  const Problem asked = problem(view);
  const std::uint32_t segment = placer.segment_of(asked);
  const auto breaks_layout = [&](const Placement& each) {
    return segment != asked.request.segment &&
           placer.splits_segments(each.nodes, segment, asked.request.spares);
  };
  const bool broken = breaks_layout(placement);
  if (is_ideal(placement.cost) && !broken) return true;
  const std::optional<Placement>& wanted = best(view.demand);
  const auto merit = [&](const Placement& each) {
    return objective_of(each.cost, view.demand.gpu_nodes());
  };
  return !wanted || (merit(placement) <= merit(*wanted) && (!broken || breaks_layout(*wanted)));
}

bool Question::breaks_segments(const Answer& answer) const {
  if (job.segment < 2 || answer.nodes.size() < job.segment) return false;
  const std::vector<NodeId> nodes = work.binding.nodes(answer.nodes);
  return placer.splits_segments(nodes, job.segment, spares_of(job, nodes.size()));
}

}  // namespace railyard
