#include "plugin/engine/selection.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include "plugin/engine/notes.h"
#include "plugin/engine/stock.h"
#include "topo/base/strings.h"
#include "topo/place/objective.h"

namespace railyard {
namespace {

constexpr railyard_decision kPass{RAILYARD_PASS};
constexpr railyard_decision kAccept{RAILYARD_ACCEPT};
constexpr railyard_decision kRefuse{RAILYARD_REFUSE};
constexpr railyard_decision kSetAside{RAILYARD_SET_ASIDE};

RailsMode rails_mode_of(const railyard_job& job, const PlaceSettings& settings) {
  constexpr std::array<std::string_view, 4> kWords = {"auto", "now", "strict", "off"};
  const auto* word = std::ranges::find(kWords, to_lower(job.rails == nullptr ? "" : job.rails));
  const RailsMode mode =
      word == kWords.end() ? settings.default_rails : static_cast<RailsMode>(word - kWords.begin());
  if (mode == RailsMode::Off) return mode;
  // --switches is the user's own rule for waiting.
  const bool constrained = mode == RailsMode::Auto && (job.switches != 0 || job.risks_by_waiting);
  return job.must_not_wait || job.stock_only || constrained ? RailsMode::Now : mode;
}

class Selection {
 public:
  Selection(Workspace& work, const railyard_job& job)
      : work_(work),
        job_(job),
        snapshot_(*work.snapshot),
        view_(work.view),
        placement_(work.choice.placement),
        stock_(work, job),
        rails_(rails_mode_of(job, snapshot_.settings)) {}

  railyard_decision decide() {
    work_.choice.would_wait = 0;
    leave_to_stock(rails_ == RailsMode::Off ? "off" : "");
    if (rails_ == RailsMode::Off) return kPass;
    if (snapshot_.mode == Mode::Shadow) return shadow();
    if (job_.question == RAILYARD_COULD_RUN) return could_run();
    read_cluster();
    if (job_.stock_only) return fall_back("request");
    if (work_.demands.empty()) return fall_back("uneven");
    if (job_.not_before > job_.now) return plan_later();
    if (const std::optional<std::uint32_t> island = island_for_component()) {
      if (const auto decision = offer_each_demand(island)) return *decision;
    }
    if (const auto decision = offer_each_demand(std::nullopt)) return *decision;
    return rejected_ ? fall_back("rejected") : no_room();
  }

 private:
  bool runs_now() const { return job_.question == RAILYARD_RUN_NOW; }
  bool strict() const { return rails_ == RailsMode::Strict; }

  void leave_to_stock(std::string_view why) {
    work_.choice.left_to_stock = why;
    placement_.nodes.clear();
  }

  void read_cluster() {
    view_.read(job_, RAILYARD_OFFERED);
    list_demands(job_, view_.offered(), work_.demands);
  }

  Request request_for(const Demand& demand, Seconds now) const {
    return {.min_nodes = demand.min_nodes,
            .max_nodes = demand.max_nodes,
            .gpus_per_node = job_.exclusive && demand.gpus > 0 ? kAllGpus : demand.gpus,
            .required = view_.required(),
            .now = now,
            .time_limit = job_.time_limit == 0 ? kForever : job_.time_limit,
            .max_groups = job_.switches,
            .segment = std::max(job_.segment, 1U),
            .consecutive = job_.contiguous ? work_.binding.ids : std::span<const NodeId>()};
  }

  bool place(const Demand& demand, Seconds now, Placement& out) {
    return snapshot_.placer.place(request_for(demand, now), view_.states(), out);
  }

  bool place_now(const Demand& demand, std::optional<std::uint32_t> island) {
    view_.look_now(demand);
    if (island) view_.keep_to_island(snapshot_, *island);
    return place(demand, job_.now, placement_);
  }

  /// The component of a heterogeneous job that starts first leaves the most room for the others.
  std::optional<std::uint32_t> island_for_component() {
    if (!job_.heterogeneous || snapshot_.islands == 1) return std::nullopt;
    const NodeId node = job_.has_companion ? work_.binding.ids.at(job_.companion) : kNoNode;
    if (node != kNoNode) return snapshot_.island_of(node);
    view_.look_now(work_.demands.front());
    return view_.roomiest_island(snapshot_);
  }

  std::optional<railyard_decision> offer_each_demand(std::optional<std::uint32_t> island) {
    for (const Demand& demand : work_.demands) {
      if (!place_now(demand, island)) continue;
      if (const auto decision = offer(demand)) return decision;
      rejected_ = true;
    }
    return std::nullopt;
  }

  railyard_decision could_run() {
    // Slurm checks limits against the node count of the answer, which must not depend on our pick.
    if (job_.stock_only || job_.min_nodes != job_.max_nodes || job_.switches != 0) return kPass;
    read_cluster();
    return !work_.demands.empty() && stock_.could_run_on_a_few() ? kAccept : kPass;
  }

  railyard_decision shadow() {
    if (!runs_now() || job_.stock_only) return kPass;
    if (!stock_.chooses_freely()) return kRefuse;
    read_cluster();
    const auto demand = std::ranges::find_if(
        work_.demands, [this](const Demand& each) { return place_now(each, std::nullopt); });
    const WaitDecision& wait = work_.wait;
    if (demand != work_.demands.end() && weigh_waiting(*demand, job_.now) == WaitVerdict::Wait &&
        wait.expected_at < kForever) {
      placement_ = wait.planned;
      work_.choice.would_wait = wait.expected_at - job_.now;
    }
    return kAccept;
  }

  /// The engine cannot see all that Slurm checks, and what it misses lies on shared nodes. So a
  /// refusal first rules out the shared nodes of that placement, and then all of them. Empty when
  /// Slurm turns down every attempt.
  std::optional<railyard_decision> offer(const Demand& demand) {
    if (const auto decision = prefer_unmapped(demand)) return decision;
    // Steering changes node records for a moment, and sched/builtin asks with no write lock on
    // them.
    const bool steer = demand.gpus > 0 && !job_.exclusive && job_.gpus_per_socket == 0 &&
                       job_.question != RAILYARD_WILL_RUN;
    for (int attempt = 0;; ++attempt) {
      if (const auto decision = wait_if_better(demand)) return decision;
      if (stock_.starts_on(placement_, steer)) return kAccept;
      if (!rule_out_shared_nodes(attempt > 0) || !place(demand, job_.now, work_.trial)) break;
      std::swap(placement_, work_.trial);
    }
    if (steer && !strict() && stock_.starts_on(placement_, false)) return kAccept;
    return std::nullopt;
  }

  bool rule_out_shared_nodes(bool all) {
    bool any = false;
    if (!all) {
      for (const NodeId node : placement_.nodes) any |= view_.rule_out_if_shared(node);
      return any;
    }
    for (const NodeId node : work_.binding.ids)
      any |= node != kNoNode && view_.rule_out_if_shared(node);
    return any;
  }

  /// Nodes that the map lacks come first where Slurm's own rules say so, and for a one-node job,
  /// which has no use for the fabric.
  std::optional<railyard_decision> prefer_unmapped(const Demand& demand) {
    const std::span<const railyard_node> unmapped = view_.unmapped();
    if (unmapped.empty()) return std::nullopt;
    std::uint32_t heaviest = 0;
    for (const NodeId node : placement_.nodes) {
      heaviest = std::max(heaviest, view_.states()[index_of(node)].weight);
    }
    const std::uint32_t lightest = std::ranges::min(unmapped, {}, &railyard_node::weight).weight;
    if (lightest < heaviest || placement_.nodes.size() < demand.max_nodes ||
        std::ranges::any_of(unmapped, &railyard_node::required)) {
      return fall_back("unmapped");
    }
    const bool free_choice = demand.max_nodes == 1 && view_.required().empty();
    if (!free_choice || lightest > heaviest || !stock_.starts_among(unmapped)) return std::nullopt;
    leave_to_stock("unmapped");
    return kAccept;
  }

  /// Whether `placement_`, which the job could have at `now`, is worth passing up.
  WaitVerdict weigh_waiting(const Demand& demand, Seconds now) {
    const bool impatient = job_.interactive && !snapshot_.settings.interactive_wait;
    if (is_ideal(placement_.cost) || rails_ == RailsMode::Now || (impatient && !strict())) {
      return WaitVerdict::Start;
    }
    if (runs_now()) view_.add_withheld();
    const Patience patience{rails_, job_.interactive, waiting_since(job_)};
    snapshot_.planner.decide(snapshot_.settings, patience, request_for(demand, now), view_.states(),
                             placement_, work_.wait);
    // A job that fits before a maintenance window must not wait itself out of it.
    const WaitDecision& wait = work_.wait;
    const bool bounded = wait.verdict == WaitVerdict::Wait && !strict();
    if (bounded && !stock_.is_unreserved(wait.planned, wait.expected_at)) return WaitVerdict::Start;
    return wait.verdict;
  }

  std::optional<railyard_decision> wait_if_better(const Demand& demand) {
    const bool backfill = job_.question == RAILYARD_BACKFILL;
    // Backfill also asks about later times, and does not say which. Only a real attempt to start
    // may start the clock of a bounded wait, so answer in a way that brings one about.
    if (backfill && !strict() && !is_ideal(placement_.cost) && !waiting_since(job_)) {
      return std::nullopt;
    }
    const WaitVerdict verdict = weigh_waiting(demand, job_.now);
    if (verdict == WaitVerdict::Start) return std::nullopt;
    if (verdict == WaitVerdict::Never) return refuse(demand);
    if (runs_now() || backfill) note_waiting(work_, job_, placement_, work_.wait);
    return plan_wait();
  }

  railyard_decision plan_wait() {
    const WaitDecision& wait = work_.wait;
    if (runs_now() || job_.now_only || !stock_.plans_on(wait.planned)) return kRefuse;
    return {RAILYARD_ACCEPT, wait.expected_at < kForever ? wait.expected_at : job_.now + 1};
  }

  railyard_decision no_room() {
    const bool forecast = !runs_now() && !job_.now_only && !job_.can_preempt;
    if (job_.can_preempt || !view_.too_few_gpus()) {
      const std::string_view why = !view_.unmapped().empty() ? "unmapped"
                                   : job_.can_preempt        ? "preemption"
                                                             : "uneven";
      if (stock_finds(why, forecast) && answer_will_do()) return kAccept;
    }
    return forecast ? plan_later() : refuse(work_.demands.front());
  }

  /// Backfill must reserve the nodes that the job will be given, so the engine picks them too.
  railyard_decision plan_later() {
    // The last demand is the easiest to meet, and so the first that will be. But from its many
    // nodes Slurm may pick a scattered few, which a strict job would not take.
    const Demand& demand = strict() ? work_.demands.front() : work_.demands.back();
    if (const std::optional<Seconds> room = view_.first_room(demand)) {
      const Seconds time = std::max(*room, job_.not_before);
      view_.look_at(demand, time);
      if (place(demand, time, placement_)) {
        const WaitVerdict verdict = strict() ? weigh_waiting(demand, time) : WaitVerdict::Start;
        if (verdict == WaitVerdict::Never) return refuse(demand);
        if (verdict == WaitVerdict::Wait) return plan_wait();
        if (stock_.plans_on(placement_)) return kAccept;
      }
    }
    return stock_.chooses(false) && answer_will_do() ? kAccept : refuse(demand);
  }

  bool stock_finds(std::string_view why, bool now_only) {
    leave_to_stock(why);
    const bool several = !work_.demands.empty() && work_.demands.front().min_nodes > 1;
    return (several && !job_.stock_only && stock_.chooses_healthy()) || stock_.chooses(now_only);
  }

  railyard_decision fall_back(std::string_view why) {
    if (!stock_finds(why, false)) {
      return work_.demands.empty() ? kRefuse : refuse(work_.demands.front());
    }
    if (answer_will_do()) return kAccept;
    // Nothing says when Slurm's own choice will be a better one, so there are no nodes to keep.
    note_waiting(work_, job_, work_.trial, {.expected_at = kForever, .deadline = kForever});
    return kSetAside;
  }

  /// A strict job starts on Slurm's own choice only with the least hops and on healthy nodes.
  bool answer_will_do() {
    const bool starts =
        runs_now() || (job_.question == RAILYARD_BACKFILL && stock_.answer_is_now());
    if (!strict() || !starts) return true;
    Placement& answer = work_.trial;
    answer.nodes.clear();
    answer.gpus.clear();
    for (const std::uint32_t index : stock_.answer()) {
      if (work_.binding.ids[index] != kNoNode) answer.nodes.push_back(work_.binding.ids[index]);
    }
    if (answer.nodes.empty()) return true;
    view_.look_now({});
    snapshot_.placer.score(view_.states(), answer);
    return is_ideal(answer.cost);
  }

  /// Tells the job if even an idle cluster would not do.
  railyard_decision refuse(const Demand& demand) {
    if (job_.question == RAILYARD_WILL_RUN || (!strict() && snapshot_.islands == 1)) return kRefuse;
    view_.look_at(demand, kForever);
    view_.add_withheld();
    Placement& best = work_.trial;
    if (place(demand, job_.now, best)) {
      if (!strict() || is_ideal(best.cost)) {
        retract_never(work_, job_);
        return kRefuse;
      }
      note_never(work_, job_, "strict", best);
    } else {
      const std::size_t usable = std::ranges::count_if(view_.states(), &NodeState::usable);
      const bool only_islands = view_.unmapped().empty() && !job_.contiguous && job_.segment <= 1;
      if (snapshot_.islands == 1 || usable < demand.min_nodes || !only_islands) return kRefuse;
      note_never(work_, job_, "islands", best);
    }
    return kSetAside;
  }

  Workspace& work_;
  const railyard_job& job_;
  Snapshot& snapshot_;
  ClusterView& view_;
  Placement& placement_;
  Stock stock_;
  const RailsMode rails_;
  bool rejected_ = false;
};

}  // namespace

railyard_decision select_nodes_for(Workspace& work, const railyard_job& job) {
  return Selection(work, job).decide();
}

}  // namespace railyard
