#include "plugin/engine/question.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "plugin/engine/notes.h"
#include "topo/base/strings.h"
#include "topo/place/objective.h"

namespace railyard {
namespace {

RailsMode rails_mode_of(const railyard_job& job, const JobPolicy& policy) {
  const PlaceSettings& settings = policy.place;
  constexpr std::array<std::string_view, 4> kWords = {"auto", "now", "strict", "off"};
  const auto* word = std::ranges::find(kWords, to_lower(job.rails == nullptr ? "" : job.rails));
  const RailsMode mode =
      word == kWords.end() ? settings.default_rails : static_cast<RailsMode>(word - kWords.begin());
  if (mode == RailsMode::Off || policy.mode == Mode::Off) return RailsMode::Off;
  // --switches is the user's own rule for waiting.
  const bool impatient = job.switches != 0 || job.risks_by_waiting || job.backfill_window == 0 ||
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
      rails(rails_mode_of(job, policy)),
      layout(layout_of(job)) {}

void Question::read_cluster(std::span<const Access> access) {
  view.read(job, RAILYARD_OFFERED);
  view.apply_holds(access);
  list_demands(job, view.offered(), work.demands);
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
  if (scored.cost.exceeds_ideal()) {
    snapshot.placer.limit_ideal(request_for(demand, job.now), view.permitted(demand), scored);
  }
  return is_ideal(scored.cost);
}

std::uint32_t Question::segment() const {
  return request_for(work.demands.front(), job.now).segment;
}

bool Question::breaks_segments(const Answer& answer) {
  if (snapshot.map->domains.empty() || work.demands.empty() || segment() == 1) return false;
  std::vector<NodeId>& nodes = work.trial.nodes;
  nodes.clear();
  for (const std::uint32_t index : answer.nodes) {
    if (work.binding.ids[index] == kNoNode) return false;
    nodes.push_back(work.binding.ids[index]);
  }
  const Demand& demand = work.demands.front();
  return snapshot.placer.breaks_segments(request_for(demand, job.now), view.permitted(demand),
                                         nodes);
}

railyard_decision Question::refuse(const Demand& demand) {
  if (job.question == RAILYARD_WILL_RUN || (!strict() && snapshot.islands == 1)) {
    return {RAILYARD_REFUSE};
  }
  view.look_at(demand, kForever);
  view.add_withheld();
  Placement& best = work.trial;
  if (place(demand, job.now, best)) {
    if (!strict() || judge(demand, best)) {
      retract_never(work, job);
      return {RAILYARD_REFUSE};
    }
    note_never(work, job, "strict", best);
  } else {
    const std::size_t usable = std::ranges::count_if(view.states(), &NodeState::usable);
    const bool only_islands = view.unmapped().empty() && !job.contiguous && segment() == 1;
    if (snapshot.islands == 1 || usable < demand.min_nodes || !only_islands) {
      return {RAILYARD_REFUSE};
    }
    note_never(work, job, "islands", best);
  }
  return {RAILYARD_SET_ASIDE};
}

}  // namespace railyard
