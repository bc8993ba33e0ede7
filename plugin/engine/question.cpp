#include "plugin/engine/question.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "plugin/engine/demand.h"
#include "topo/place/objective.h"

namespace railyard {
namespace {

/// Each costs one of Slurm's searches.
constexpr std::size_t kMostIslandsTried = 4;

}  // namespace

std::optional<Answer> Stock::ask(railyard_proposal proposal) {
  proposal.now_only |= job_.now_only;
  work_.answered.resize(work_.binding.ids.size());
  railyard_answer answer{.nodes = work_.answered.data()};
  ++asked_;
  if (!work_.slurm.ask_stock(job_.handle, &proposal, &answer)) return std::nullopt;
  return Answer{{answer.nodes, answer.count}, answer.start, asked_};
}

railyard_decision Stock::accept(const Answer& answer, Seconds not_before) const {
  if (answer.serial != asked_) throw std::logic_error("Slurm no longer holds the accepted answer");
  return {RAILYARD_ACCEPT, std::max(answer.start, not_before)};
}

std::optional<Answer> Stock::ask_proposed(railyard_proposal proposal) {
  if (work_.proposed.empty() || work_.proposed.size() < job_.min_nodes) return std::nullopt;
  proposal.nodes = work_.proposed.data();
  proposal.count = work_.proposed.size();
  return ask(proposal);
}

std::span<const railyard_share> Stock::shares() {
  std::vector<railyard_share>& shares = work_.answered_shares;
  shares.resize(work_.binding.ids.size());
  return std::span(shares).first(work_.slurm.read_answered_shares(job_.handle, shares.data()));
}

/// Whether the last answer takes CPUs or memory that a waiting job keeps.
bool Stock::crowds_waiters() {
  if (job_.question != RAILYARD_RUN_NOW) return false;
  return std::ranges::any_of(shares(), [&](const railyard_share& share) {
    const Load& load = work_.ledger.load(share.index);
    const auto offered = work_.view.offered();
    const auto node = std::ranges::lower_bound(offered, share.index, {}, &railyard_node::index);
    return load.kept_until != 0 && node != offered.end() &&
           (load.cpus + share.cpus > node->cpus || load.memory + share.memory > node->memory);
  });
}

/// As if the waiting jobs ran for ever. If the job does not fit beside one, it goes beside none.
std::optional<Answer> Stock::ask_beside_waiters(railyard_proposal proposal) {
  if (!work_.ledger.any_kept()) return ask_proposed(proposal);
  const auto is_kept = [&](std::uint32_t index) {
    return work_.ledger.load(index).kept_until != 0;
  };
  if (!job_.exclusive && !job_.shuns_others) {
    work_.allowed_gpus.clear();
    for (const std::uint32_t index : work_.proposed) {
      work_.allowed_gpus.push_back(~work_.ledger.load(index).kept_gpus);
    }
    if (proposal.gpus == nullptr) proposal.gpus = work_.allowed_gpus.data();
    const std::optional<Answer> answer = ask_proposed(proposal);
    if (!answer || !crowds_waiters()) return answer;
  }
  const bool steered = proposal.gpus != nullptr && proposal.gpus != work_.allowed_gpus.data();
  if (std::erase_if(work_.proposed, is_kept) > 0 && steered) return std::nullopt;
  if (!steered) proposal.gpus = nullptr;
  return ask_proposed(proposal);
}

/// A forecast that begins once the waiting jobs on its nodes, if they started now, have ended.
std::optional<Answer> Stock::ask_after_waiters(railyard_proposal proposal) {
  std::optional<Answer> answer = ask_proposed(proposal);
  if (!answer) return answer;
  for (const std::uint32_t index : answer->nodes) {
    answer->start = std::max(answer->start, work_.ledger.load(index).kept_until);
  }
  return answer;
}

void Stock::propose(std::span<const NodeId> nodes) {
  work_.proposed.clear();
  for (const NodeId node : nodes) work_.proposed.push_back(work_.binding.index(node));
}

/// `keeps` takes a node and its id in the map.
template <typename Filter>
void Stock::propose_offered(Filter keeps) {
  work_.proposed.clear();
  for (const railyard_node& node : work_.view.offered()) {
    if (keeps(node, work_.binding.ids[node.index])) work_.proposed.push_back(node.index);
  }
}

std::optional<Answer> Stock::starts_on(const Placement& placement, bool steer) {
  propose(placement.nodes);
  return ask_beside_waiters({.gpus = steer ? placement.gpus.data() : nullptr, .now_only = true});
}

std::optional<Answer> Stock::starts_among(std::span<const railyard_node> nodes) {
  work_.proposed.clear();
  for (const railyard_node& node : nodes) work_.proposed.push_back(node.index);
  return ask_proposed({.now_only = true});
}

std::optional<Answer> Stock::preempts_on(std::span<const NodeId> nodes,
                                         std::span<const std::uint32_t> victims) {
  propose(nodes);
  return ask_beside_waiters({.now_only = true,
                             .may_preempt = true,
                             .victims = victims.data(),
                             .victim_count = static_cast<std::uint32_t>(victims.size())});
}

std::optional<Answer> Stock::plans_on(std::span<const NodeId> nodes) {
  propose(nodes);
  return ask_proposed({});
}

std::optional<Answer> Stock::could_run_on(std::span<const NodeId> nodes) {
  propose(nodes);
  return ask_proposed({.when_idle = true});
}

bool Stock::can_keep(std::span<const NodeId> nodes, Seconds start) {
  propose(nodes);
  return work_.slurm.can_keep(job_.handle, work_.proposed.data(), work_.proposed.size(), start);
}

bool Stock::spans_islands(const Answer& answer) const {
  std::optional<std::uint32_t> island;
  for (const std::uint32_t index : answer.nodes) {
    const NodeId node = work_.binding.ids[index];
    if (node == kNoNode) continue;
    if (island && *island != work_.snapshot->island_of(node)) return true;
    island = work_.snapshot->island_of(node);
  }
  return false;
}

/// Those with the most nodes on offer first.
std::vector<std::uint32_t> Stock::islands_to_try() const {
  std::vector<std::uint32_t> offered(work_.snapshot->islands);
  for (const railyard_node& node : work_.view.offered()) {
    const NodeId id = work_.binding.ids[node.index];
    if (id != kNoNode) ++offered[work_.snapshot->island_of(id)];
  }
  std::vector<std::uint32_t> islands(offered.size());
  std::iota(islands.begin(), islands.end(), 0);
  std::stable_sort(islands.begin(), islands.end(),
                   [&](std::uint32_t a, std::uint32_t b) { return offered[a] > offered[b]; });
  islands.resize(std::min(islands.size(), kMostIslandsTried));
  return islands;
}

std::optional<Answer> Stock::chooses_freely(bool now_only) {
  const railyard_proposal any{.now_only = now_only, .may_preempt = true};
  if (!work_.ledger.any_kept()) return ask(any);
  const auto ask_all = [&](auto question) {
    propose_offered([](const railyard_node&, NodeId) { return true; });
    return (this->*question)(any);
  };
  const std::optional<Answer> beside = ask_all(&Stock::ask_beside_waiters);
  const bool only_now = now_only || job_.now_only || job_.question == RAILYARD_RUN_NOW;
  if (only_now || (beside && is_now(*beside))) return beside;
  const std::optional<Answer> after = ask_all(&Stock::ask_after_waiters);
  return !beside || (after && after->start <= beside->start) ? after
                                                             : ask_all(&Stock::ask_beside_waiters);
}

// Slurm's topology says which nodes may share a job, so the map's islands are only preferred.
std::optional<Answer> Stock::chooses(bool now_only) {
  const std::optional<Answer> anywhere = chooses_freely(now_only);
  if (!anywhere || !is_now(*anywhere) || !spans_islands(*anywhere)) return anywhere;
  for (const std::uint32_t island : islands_to_try()) {
    // Nothing says that a node which the map lacks is cut off from any island.
    propose_offered([&](const railyard_node&, NodeId id) {
      return id == kNoNode || work_.snapshot->island_of(id) == island;
    });
    const auto answer = ask_beside_waiters({.now_only = true, .may_preempt = true});
    if (answer && is_now(*answer)) return answer;
  }
  return chooses_freely(now_only);
}

std::optional<Answer> Stock::chooses_healthy() {
  const std::span<const railyard_node> offered = work_.view.offered();
  const auto differs = [&](const railyard_node& node) { return node.weight != offered[0].weight; };
  if (std::ranges::any_of(offered, differs)) return std::nullopt;
  propose_offered([&](const railyard_node& node, NodeId id) {
    return id == kNoNode || node.required || work_.snapshot->healthy[index_of(id)];
  });
  if (work_.proposed.size() == offered.size()) return std::nullopt;
  const std::optional<Answer> answer = ask_beside_waiters({.now_only = true});
  return answer && !spans_islands(*answer) ? answer : std::nullopt;
}

std::optional<Answer> Stock::could_run_on_a_few() {
  const Demand& demand = work_.demands.front();
  std::uint32_t taken = 0;
  propose_offered([&](const railyard_node& node, NodeId) {
    const bool fits = node.cpus >= demand.cpus && node.memory >= demand.memory &&
                      static_cast<std::uint32_t>(std::popcount(node.fitting_gpus)) >= demand.gpus;
    return node.required || (fits && taken++ < job_.min_nodes);
  });
  return work_.proposed.size() < work_.view.offered().size() ? ask_proposed({}) : std::nullopt;
}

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
