#include "topo/sim/replay.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <queue>
#include <tuple>

#include "topo/base/bits.h"
#include "topo/base/size_limits.h"
#include "topo/base/strings.h"
#include "topo/place/end_guess.h"
#include "topo/place/objective.h"
#include "topo/place/waiting.h"
#include "topo/sim/place_input.h"
#include "topo/sim/stock_model.h"

namespace railyard {
namespace {

enum class EventKind : std::uint8_t { Submit, End, Due };

struct Event {
  double time = 0;
  std::size_t job = 0;
  EventKind kind = EventKind::Submit;
  auto operator<=>(const Event&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// A job that has chosen to wait.
struct Waiter {
  double since = 0;
  WaitHold hold;
};

RailsMode mode_of(Policy policy) {
  if (policy == Policy::Strict) return RailsMode::Strict;
  return policy == Policy::Auto ? RailsMode::Auto : RailsMode::Now;
}

class Simulation {
 public:
  Simulation(const RailMap& map, std::span<const ReplayJob> jobs, const ReplayOptions& options)
      : jobs_(jobs),
        options_(options),
        placer_(map),
        planner_(placer_),
        stock_(map),
        idle_(idle_nodes(map, options.node_gpus)),
        states_(idle_),
        tenants_(map.nodes.size()),
        outcomes_(jobs.size()),
        access_(map.nodes.size()),
        likely_ends_(map.nodes.size()) {
    for (std::uint32_t gpus = 0; gpus <= kMaxGpusPerNode; ++gpus) {
      permitted_.push_back(permitted_nodes(idle_, gpus));
      with_free_.push_back(permitted_.back().size());
    }
  }

  std::vector<JobOutcome> run(const std::function<void(std::size_t)>& progress) && {
    for (std::size_t job = 0; job < jobs_.size(); ++job) events_.push({jobs_[job].submit, job});
    while (!events_.empty()) {
      const Event event = events_.top();
      events_.pop();
      now_ = event.time;
      if (event.kind == EventKind::Submit) submit(event.job);
      if (event.kind == EventKind::End) release(event.job);
      if (event.kind == EventKind::Due && !waiters_.contains(event.job)) continue;
      schedule();
      if (progress) progress(settled_);
    }
    return std::move(outcomes_);
  }

 private:
  Request request_of(std::size_t index) const {
    const ReplayJob& job = jobs_[index];
    return {.min_nodes = job.nodes,
            .max_nodes = job.nodes,
            .gpus_per_node = job.gpus_per_node,
            .now = static_cast<Seconds>(now_),
            .time_limit = job.time_limit,
            .others = traffic_.by_link(),
            .communication_share = options_.settings.communication_share,
            .hops_first = options_.policy == Policy::Strict};
  }

  bool place(const Request& request, std::span<const NodeState> states) {
    if (options_.policy > Policy::BlockModel) {
      if (!placer_.place(request, states, placement_)) return false;
    } else {
      const bool placed = options_.policy == Policy::TreeModel
                              ? stock_.place_tree(request, states, placement_)
                              : stock_.place_block(request, states, placement_);
      if (!placed) return false;
      placer_.score(states, placement_);
    }
    placer_.limit_ideal(request, permitted_.at(request.gpus_per_node), placement_);
    return true;
  }

  /// Like Slurm, it refuses a job that could never run, which would otherwise clog the queue.
  void submit(std::size_t job) {
    const auto [known, is_new] =
        possible_.try_emplace({jobs_[job].nodes, jobs_[job].gpus_per_node});
    if (is_new) {
      known->second = place(request_of(job), idle_) &&
                      (options_.policy != Policy::Strict || is_ideal(placement_.cost));
    }
    if (known->second) {
      queue_.push_back(job);
    } else {
      ++settled_;
    }
  }

  void schedule() {
    const auto end = queue_.begin() + std::min<std::size_t>(queue_.size(), options_.depth);
    auto kept = queue_.begin();
    for (auto job = queue_.begin(); job != end; ++job) {
      if (!try_start(*job)) *kept++ = *job;
    }
    queue_.erase(kept, end);
  }

  Seconds start_of(std::size_t job) const {
    return static_cast<Seconds>(std::ceil(outcomes_[job].start.value_or(now_)));
  }
  Seconds limit_of(std::size_t job) const {
    return std::min(start_of(job) + jobs_[job].time_limit, kForever);
  }

  /// Applies the holds of all other jobs to the nodes' states. Says whether there are any.
  bool apply_holds(std::size_t job, const Request& request) {
    const Seconds end = std::min(request.now + request.time_limit, kForever);
    bool any = false;
    std::ranges::fill(access_, Access::Open);
    for (const auto& [other, waiter] : waiters_) {
      if (other != job) any |= waiter.hold.restrict({end, end}, job < other, request.now, access_);
    }
    for (std::size_t node = 0; node < states_.size(); ++node) {
      states_[node].usable = access_[node] != Access::Closed;
      states_[node].eligible = access_[node] == Access::Open;
    }
    return any;
  }

  /// A job that is past its limit may run for any time.
  void guess_ends(Seconds now) {
    for (std::size_t node = 0; node < states_.size(); ++node) {
      Seconds& last = likely_ends_[node] = 0;
      for (const std::size_t job : tenants_[node]) {
        const Seconds limit = limit_of(job);
        last =
            std::max(last, limit < now ? kForever : guess_.likely_end(start_of(job), limit, now));
      }
    }
  }

  bool idles_few_enough(std::size_t job, const WaitDecision& wait, Seconds now) {
    std::ranges::fill(access_, Access::Open);
    bool others = false;
    for (const auto& [other, waiter] : waiters_) {
      if (other != job) others |= waiter.hold.restrict({}, false, now, access_);
    }
    wait.hold.restrict({}, false, now, access_);
    std::uint64_t idle = 0;
    for (std::size_t node = 0; node < states_.size(); ++node) {
      if (access_[node] == Access::Closed) idle += count_bits(states_[node].free_gpus);
    }
    return within_idle_cap(options_.settings,
                           {idle, total_gpus(idle_), !others, wait.saves_domains});
  }

  bool try_start(std::size_t job) {
    if (with_free_[jobs_[job].gpus_per_node] < jobs_[job].nodes) return false;
    const Request request = request_of(job);
    if (restricted_ || !waiters_.empty()) restricted_ = apply_holds(job, request);
    if (!place(request, states_)) return false;
    const RailsMode mode = mode_of(options_.policy);
    if (mode != RailsMode::Now && !is_ideal(placement_.cost) && waits(job, mode, request)) {
      return false;
    }
    start(job);
    return true;
  }

  bool waits(std::size_t job, RailsMode mode, const Request& request) {
    const auto known = waiters_.find(job);
    const WaitHold* held = known == waiters_.end() ? nullptr : &known->second.hold;
    guess_ends(request.now);
    planner_.decide(options_.settings, {mode, held, options_.window, likely_ends_}, request,
                    states_, placement_, decision_);
    // Never can only mean that other jobs hold the nodes: submit() has seen it possible.
    if (decision_.verdict != WaitVerdict::Wait) return decision_.verdict == WaitVerdict::Never;
    WaitHold& hold = decision_.hold;
    if (!idles_few_enough(job, decision_, request.now)) {
      if (mode != RailsMode::Strict) return false;
      hold.planned.clear();
    }
    // Slurm's schedulers also run when no job comes or goes.
    const Seconds due = std::min(hold.expected_at + 1, hold.deadline);
    if (due < kForever && (held == nullptr || held->expected_at != hold.expected_at)) {
      events_.push({static_cast<double>(due), job, EventKind::Due});
    }
    waiters_.try_emplace(job, Waiter{.since = now_}).first->second.hold = hold;
    return true;
  }

  /// Slurm numbers tasks by node name, unless Railyard orders them.
  void predict_slowdown(std::size_t job) {
    Placement tasks = placement_;
    if (options_.policy <= Policy::BlockModel || !options_.settings.rank_order) {
      std::vector<std::pair<NodeId, GpuMask>> shares;
      for (std::size_t i = 0; i < tasks.nodes.size(); ++i)
        shares.emplace_back(tasks.nodes[i], tasks.gpus[i]);
      std::ranges::sort(shares, natural_less, [&](const auto& share) -> const std::string& {
        return placer_.map().at(share.first).name;
      });
      for (std::size_t i = 0; i < shares.size(); ++i)
        std::tie(tasks.nodes[i], tasks.gpus[i]) = shares[i];
    }
    placer_.predict(request_of(job), states_, tasks);
    placement_.cost.slowdown = tasks.cost.slowdown;
    traffic_.set(job, placer_.traffic_of(std::move(tasks)));
  }

  void start(std::size_t job) {
    predict_slowdown(job);
    const auto waiter = waiters_.extract(job);
    outcomes_[job] = {now_, waiter ? now_ - waiter.mapped().since : 0, placement_.nodes,
                      placement_.gpus, placement_.cost};
    ++settled_;
    events_.push({now_ + jobs_[job].duration, job, EventKind::End});
    for (std::size_t i = 0; i < placement_.nodes.size(); ++i) {
      tenants_[index_of(placement_.nodes[i])].push_back(job);
      flip_gpus(placement_.nodes[i], placement_.gpus[i]);
    }
  }

  void release(std::size_t job) {
    const JobOutcome& outcome = outcomes_[job];
    traffic_.erase(job);
    guess_.learn(static_cast<Seconds>(jobs_[job].duration), jobs_[job].time_limit);
    for (std::size_t i = 0; i < outcome.nodes.size(); ++i) {
      std::erase(tenants_[index_of(outcome.nodes[i])], job);
      flip_gpus(outcome.nodes[i], outcome.gpus[i]);
    }
  }

  /// Takes or frees `gpus`, and brings the node's state into line with its tenants.
  void flip_gpus(NodeId node, GpuMask gpus) {
    NodeState& state = states_[index_of(node)];
    for (std::uint32_t n = count_bits(state.free_gpus); n > 0; --n) --with_free_[n];
    state.free_gpus ^= gpus;
    for (std::uint32_t n = count_bits(state.free_gpus); n > 0; --n) ++with_free_[n];
    state.busy_until = 0;
    state.loads_uplinks = false;
    for (const std::size_t job : tenants_[index_of(node)]) {
      state.busy_until = std::max(state.busy_until, limit_of(job));
      state.loads_uplinks = state.loads_uplinks || outcomes_[job].cost.groups > 1;
    }
  }

  std::span<const ReplayJob> jobs_;
  ReplayOptions options_;
  Placer placer_;
  WaitPlanner planner_;
  StockModel stock_;
  std::vector<NodeState> idle_;
  std::vector<NodeState> states_;
  std::vector<std::vector<std::size_t>> tenants_;
  /// The nodes that have at least so many GPUs.
  std::vector<std::vector<NodeId>> permitted_;
  /// How many nodes have at least so many GPUs free.
  std::vector<std::size_t> with_free_;
  std::vector<JobOutcome> outcomes_;
  std::priority_queue<Event, std::vector<Event>, std::greater<>> events_;
  std::deque<std::size_t> queue_;
  std::map<std::size_t, Waiter> waiters_;
  /// By NodeId, for the job that is being tried.
  std::vector<Access> access_;
  std::vector<Seconds> likely_ends_;
  EndGuess guess_;
  RunningTraffic traffic_;
  /// Some of `states_` show a hold.
  bool restricted_ = false;
  /// By nodes and GPUs per node.
  std::map<std::pair<std::uint32_t, std::uint32_t>, bool> possible_;
  double now_ = 0;
  std::size_t settled_ = 0;
  Placement placement_;
  WaitDecision decision_;
};

}  // namespace

std::vector<JobOutcome> replay(const RailMap& map, std::span<const ReplayJob> jobs,
                               const ReplayOptions& options,
                               const std::function<void(std::size_t)>& progress) {
  return Simulation(map, jobs, options).run(progress);
}

}  // namespace railyard
