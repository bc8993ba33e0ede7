#include "plugin/engine/question.h"

#include <algorithm>
#include <utility>

#include "plugin/engine/job_options.h"
#include "topo/place/objective.h"

namespace railyard {
namespace {

RailsMode rails_mode_of(const railyard_job& job, const JobPolicy& policy) {
  const PlaceSettings& settings = policy.place;
  const RailsMode mode = rails_option(job).value_or(settings.default_rails);
  if (mode == RailsMode::Off || policy.mode == Mode::Off) return RailsMode::Off;
  // --switches is the user's own rule for waiting.
  const bool impatient = job.switches != 0 || job.immediate || job.backfill_window == 0 ||
                         (job.interactive && !settings.interactive_wait);
  const bool now = job.must_not_wait || job.stock_only || job.switches >= kAnySwitches ||
                   (mode == RailsMode::Auto && impatient);
  return now ? RailsMode::Now : mode;
}

}  // namespace

Question::Question(Workspace& workspace, const railyard_job& asked)
    : work(workspace),
      job(asked),
      snapshot(*work.snapshot),
      view(work.view),
      placement(work.choice.placement),
      stock(work, job),
      policy(snapshot.policy_for(job)),
      rails(rails_mode_of(job, policy)) {}

void Question::read_cluster() {
  view.read(job, RAILYARD_OFFERED);
  list_demands(job, view.offered(), work.demands);
  if (!work.demands.empty())
    layout = layout_of(job, work.demands.front().min_nodes, view.offered());
}

Request Question::request_for(const Demand& demand, Seconds now) const {
  Request request{.min_nodes = demand.min_nodes,
                  .max_nodes = demand.max_nodes,
                  .gpus_per_node = job.exclusive && demand.gpus > 0 ? kAllGpus : demand.gpus,
                  .required = view.required(),
                  .now = now,
                  .time_limit = job.time_limit == 0 ? kForever : job.time_limit,
                  .max_groups = job.switches < kAnySwitches ? job.switches : 0,
                  .segment = std::max(job.segment, 1U),
                  .spares = spares_of(job, demand.min_nodes),
                  .consecutive = job.contiguous ? work.binding.ids : std::span<const NodeId>(),
                  .layout = layout ? &*layout : nullptr,
                  .others = work.traffic.by_link(),
                  .communication_share = policy.place.communication_share,
                  .hops_first = strict()};
  snapshot.placer.add_layout_segments(request, view.states());
  return request;
}

bool Question::place(const Demand& demand, Seconds now, Placement& out) {
  return snapshot.placer.place(request_for(demand, now), view.states(), out);
}

bool Question::judge(const Demand& demand, Placement& scored) {
  if (best_ && best_for_ == demand && scored.nodes.size() == work.best.nodes.size()) {
    scored.cost.hold_to(*best_);
  } else if (scored.cost.exceeds_ideal()) {
    snapshot.placer.limit_ideal(request_for(demand, job.now), view.permitted(demand), scored);
  }
  return is_ideal(scored.cost);
}

std::uint32_t Question::segment() const {
  return request_for(work.demands.front(), job.now).segment;
}

const std::optional<Cost>& Question::find_best(const Demand& demand) {
  if (std::exchange(best_for_, demand) == demand) return best_;
  view.look_at(demand, kForever);
  view.add_withheld();
  best_.reset();
  if (!place(demand, job.now, work.best)) return best_;
  judge(demand, work.best);
  return best_ = work.best.cost;
}

bool Question::is_good_enough(const Demand& demand, Placement& scored) {
  if (!strict()) return true;
  const Request request = request_for(demand, job.now);
  const auto breaks_layout = [&](const Placement& each) {
    return request.own_segment != 0 &&
           snapshot.placer.splits_segments(each.nodes, request.segment, request.spares);
  };
  const bool broken = breaks_layout(scored);
  if (judge(demand, scored) && !broken) return true;
  const std::optional<Cost>& best = find_best(demand);
  const auto merit = [&](const Cost& cost) { return objective_of(cost, demand.gpu_nodes()); };
  return !best || (merit(scored.cost) <= merit(*best) && (!broken || breaks_layout(work.best)));
}

bool Question::breaks_segments(const Answer& answer) {
  if (job.segment < 2 || answer.nodes.size() < job.segment) return false;
  std::vector<NodeId>& nodes = work.trial.nodes;
  nodes.clear();
  for (const std::uint32_t index : answer.nodes) {
    if (work.binding.ids[index] == kNoNode) return false;
    nodes.push_back(work.binding.ids[index]);
  }
  return snapshot.placer.splits_segments(nodes, job.segment, spares_of(job, nodes.size()));
}

}  // namespace railyard
