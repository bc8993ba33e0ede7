#include "topo/sim/replay.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <numeric>
#include <queue>
#include <tuple>
#include <utility>

#include "topo/base/bits.h"
#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/model/map_queries.h"
#include "topo/place/objective.h"
#include "topo/place/waiting.h"

namespace railyard {
namespace {

enum class EventKind : std::uint8_t { Submit, End, Due };

struct Event {
  double time = 0;
  std::size_t job = 0;
  EventKind kind = EventKind::Submit;
  auto operator<=>(const Event&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// A job that has chosen to wait. Only under --rails=auto does it have more than `since`.
struct Waiter {
  double since = 0;
  Wait wait;
};

class Simulation {
 public:
  Simulation(const RailMap& map, std::span<const ReplayJob> jobs, const ReplayOptions& options)
      : jobs_(jobs),
        options_(options),
        placer_(map, options.routing),
        idle_(idle_nodes(map, options.node_gpus)),
        states_(idle_),
        groups_(map.groups.size()),
        idle_stock_(map, options.stock_leaves, idle_),
        stock_(idle_stock_),
        tenants_(map.nodes.size()),
        outcomes_(jobs.size()),
        likely_ends_(map.nodes.size()) {
    for (std::uint32_t gpus = 0; gpus <= kMaxGpusPerNode; ++gpus) {
      permitted_.push_back(permitted_nodes(idle_, gpus));
      with_free_.push_back(permitted_.back().size());
    }
    for (std::uint32_t group = 0; group < groups_.size(); ++group) sum_up(GroupId{group});
  }

  std::vector<JobOutcome> run(const std::function<void(std::size_t)>& progress) && {
    for (std::size_t job = 0; job < jobs_.size(); ++job) events_.push({jobs_[job].submit, job});
    while (!events_.empty()) {
      const Event event = events_.top();
      events_.pop();
      pass_time_until(event.time);
      if (event.kind == EventKind::Submit) submit(event.job);
      if (event.kind == EventKind::End) release(event.job);
      if (event.kind == EventKind::Due && !waiters_.contains(event.job)) continue;
      schedule();
      if (progress) progress(settled_);
    }
    return std::move(outcomes_);
  }

 private:
  std::pair<std::uint32_t, std::uint32_t> shape_of(std::size_t job) const {
    return {jobs_[job].nodes, jobs_[job].gpus_per_node};
  }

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

  std::optional<Placement> place(const Problem& problem, const StockModel& stock) const {
    const Request& request = problem.request;
    std::optional<Placement> placement = !is_model(options_.policy) ? placer_.place(problem)
                                         : options_.policy == Policy::BlockModel
                                             ? stock.place_block(request)
                                             : stock.place_tree(request);
    if (!placement) return placement;
    if (is_model(options_.policy)) placement = placer_.score(problem, std::move(*placement));
    placement->cost = placer_.cost_among(problem, permitted_.at(request.gpus_per_node), *placement);
    return placement;
  }

  /// Like Slurm, it refuses a job that could never run, which would otherwise clog the queue.
  void submit(std::size_t job) {
    const auto [best, is_new] = on_idle_.try_emplace(shape_of(job));
    if (const auto placement =
            is_new ? place({request_of(job), idle_}, idle_stock_) : std::nullopt) {
      best->second = placement->cost;
    }
    if (best->second) {
      queue_.push_back(job);
    } else {
      ++settled_;
    }
  }

  void pass_time_until(double time) {
    const double span = time - std::exchange(now_, time);
    for (const auto& [job, waiter] : waiters_) {
      outcomes_[job].idled_gpu_seconds += span * waiter.wait.kept.gpu_count();
    }
    double wanted = 0;
    for (const std::size_t job : held_back_) wanted += jobs_[job].gpus();
    const double free = std::reduce(with_free_.begin() + 1, with_free_.end());
    for (const std::size_t job : held_back_) {
      outcomes_[job].idled_gpu_seconds += span * jobs_[job].gpus() * std::min(1.0, free / wanted);
    }
  }

  void schedule() {
    // A job that waited may have given back nodes that a job before it can use.
    for (nodes_returned_ = true; std::exchange(nodes_returned_, false);) {
      const auto end = queue_.begin() + std::min<std::size_t>(queue_.size(), options_.depth);
      auto kept = queue_.begin();
      held_back_.clear();
      for (auto job = queue_.begin(); job != end; ++job) {
        if (!try_start(*job)) *kept++ = *job;
      }
      queue_.erase(kept, end);
    }
    std::erase_if(held_back_, [&](std::size_t job) { return !has_room(job); });
  }

  bool has_room(std::size_t job) const {
    return with_free_[jobs_[job].gpus_per_node] >= jobs_[job].nodes;
  }

  Seconds start_of(std::size_t job) const {
    return static_cast<Seconds>(std::ceil(outcomes_[job].start.value_or(now_)));
  }
  /// Its user is taken to have allowed for the slowdown.
  Seconds limit_of(std::size_t job) const {
    const double added = std::max(0.0, outcomes_[job].duration - jobs_[job].duration);
    return std::min(start_of(job) + jobs_[job].time_limit + static_cast<Seconds>(std::ceil(added)),
                    kForever);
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

  bool try_start(std::size_t job) {
    const auto waiter = waiters_.find(job);
    if (waiter != waiters_.end()) give_up(job, waiter->second.wait.kept);
    if (!has_room(job)) return false;
    const Problem problem{request_of(job), states_, groups_};
    std::optional<Placement> placement = place(problem, stock_);
    if (!placement) {
      if (options_.policy == Policy::BlockModel && stock_.place_tree(problem.request))
        held_back_.push_back(job);
      return false;
    }
    if (insists_on_better(job, placement->cost)) {
      const bool is_new = waiters_.try_emplace(job, Waiter{.since = now_}).second;
      if (is_new && options_.policy == Policy::SwitchesModel) {
        events_.push({now_ + options_.switch_wait, job, EventKind::Due});
      }
      held_back_.push_back(job);
      return false;
    }
    if (options_.policy == Policy::Auto &&
        worth_of_waiting(options_.settings, placement->cost) > 0 &&
        waits(job, problem, *placement)) {
      return false;
    }
    start(job, std::move(*placement));
    return true;
  }

  bool insists_on_better(std::size_t job, const Cost& cost) const {
    const Cost best = on_idle_.at(shape_of(job)).value_or(Cost{});
    if (options_.policy == Policy::Strict) {
      return objective_of(best, jobs_[job].nodes) < objective_of(cost, jobs_[job].nodes);
    }
    const auto waiter = waiters_.find(job);
    return options_.policy == Policy::SwitchesModel && cost.groups > best.groups &&
           now_ < (waiter == waiters_.end() ? now_ : waiter->second.since) + options_.switch_wait;
  }

  /// No job waits for a node that another waits for.
  bool waits(std::size_t job, const Problem& problem, const Placement& available) {
    const auto known = waiters_.find(job);
    const Wait before = known == waiters_.end() ? Wait{} : known->second.wait;
    guess_ends(problem.request.now);
    const WaitBounds bounds{before.clock, before.kept.nodes,  options_.window, likely_ends_,
                            {},           guess_.used_share()};
    std::vector<NodeState> unclaimed(states_);
    for (const auto& [other, waiter] : waiters_) {
      for (const NodeId node : waiter.wait.awaited.nodes) {
        unclaimed[index_of(node)].eligible &= other == job;
      }
    }
    const auto wait = plan_wait(placer_, options_.settings, bounds,
                                {problem.request, unclaimed, problem.groups}, available);
    if (!wait || !within_idle_cap(options_.settings, kept_gpus_ + wait->kept.gpu_count(),
                                  total_gpus(idle_))) {
      return false;
    }
    if (wait->expected != before.expected) {
      const Seconds due = std::min(wait->expected + 1, wait->clock.deadline);
      events_.push({static_cast<double>(due), job, EventKind::Due});
    }
    waiters_.try_emplace(job, Waiter{.since = now_}).first->second.wait = *wait;
    kept_gpus_ += wait->kept.gpu_count();
    occupy(job, wait->kept.nodes, wait->kept.gpus);
    return true;
  }

  void give_up(std::size_t job, const Placement& kept) {
    kept_gpus_ -= kept.gpu_count();
    vacate(job, kept.nodes, kept.gpus);
  }

  /// Slurm numbers tasks by node name, unless Railyard orders them.
  Placement tasks_of(Placement tasks) const {
    if (is_model(options_.policy) || !options_.settings.rank_order) {
      std::vector<std::pair<NodeId, GpuMask>> shares;
      for (std::size_t i = 0; i < tasks.nodes.size(); ++i)
        shares.emplace_back(tasks.nodes[i], tasks.gpus[i]);
      std::ranges::sort(shares, natural_less, [&](const auto& share) -> const std::string& {
        return placer_.map().at(share.first).name;
      });
      for (std::size_t i = 0; i < shares.size(); ++i)
        std::tie(tasks.nodes[i], tasks.gpus[i]) = shares[i];
    }
    return tasks;
  }

  void start(std::size_t job, Placement placement) {
    if (placement.nodes.size() > 1) {
      const Placement tasks = tasks_of(placement);
      const double ring_hops = placement.cost.ring_hops;
      placement.cost = placer_.cost_in_order({request_of(job), states_}, tasks);
      placement.cost.ring_hops = ring_hops;
      traffic_.set(job, placer_.traffic_of(tasks));
    }
    const auto waiter = waiters_.extract(job);
    nodes_returned_ |= waiter && !waiter.mapped().wait.kept.nodes.empty();
    const double duration =
        jobs_[job].duration * (options_.fixed_durations ? 1 : placement.cost.slowdown);
    outcomes_[job] = {now_,
                      waiter ? now_ - waiter.mapped().since : 0,
                      duration,
                      outcomes_[job].idled_gpu_seconds,
                      placement.nodes,
                      placement.gpus,
                      placement.cost};
    ++settled_;
    events_.push({now_ + duration, job, EventKind::End});
    occupy(job, placement.nodes, placement.gpus);
  }

  void release(std::size_t job) {
    const JobOutcome& outcome = outcomes_[job];
    traffic_.erase(job);
    guess_.learn(static_cast<Seconds>(jobs_[job].duration), jobs_[job].time_limit);
    vacate(job, outcome.nodes, outcome.gpus);
  }

  void occupy(std::size_t job, std::span<const NodeId> nodes, std::span<const GpuMask> gpus) {
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      tenants_[index_of(nodes[i])].push_back(job);
      flip_gpus(nodes[i], gpus[i]);
    }
  }

  void vacate(std::size_t job, std::span<const NodeId> nodes, std::span<const GpuMask> gpus) {
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      std::erase(tenants_[index_of(nodes[i])], job);
      flip_gpus(nodes[i], gpus[i]);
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
    stock_.update(node, state);
    sum_up(placer_.map().at(node).group);
  }

  void sum_up(GroupId group) {
    const std::vector<NodeId>& nodes = placer_.map().at(group).nodes;
    GroupState& sum = groups_[index_of(group)] = {0, true};
    for (const NodeId node : nodes) {
      const NodeState& state = states_[index_of(node)];
      sum.most_free_gpus = std::max<std::uint8_t>(sum.most_free_gpus, count_bits(state.free_gpus));
      sum.is_empty &=
          state.busy_until == 0 && state.gpu_count == states_[index_of(nodes[0])].gpu_count;
    }
  }

  std::span<const ReplayJob> jobs_;
  ReplayOptions options_;
  Placer placer_;
  std::vector<NodeState> idle_;
  std::vector<NodeState> states_;
  std::vector<GroupState> groups_;
  /// They follow `idle_` and `states_`.
  StockModel idle_stock_;
  StockModel stock_;
  std::vector<std::vector<std::size_t>> tenants_;
  /// The nodes that have at least so many GPUs.
  std::vector<std::vector<NodeId>> permitted_;
  /// How many nodes have at least so many GPUs free.
  std::vector<std::size_t> with_free_;
  std::vector<JobOutcome> outcomes_;
  std::priority_queue<Event, std::vector<Event>, std::greater<>> events_;
  std::deque<std::size_t> queue_;
  std::map<std::size_t, Waiter> waiters_;
  /// The jobs that have room, and neither start nor keep anything.
  std::vector<std::size_t> held_back_;
  std::uint64_t kept_gpus_ = 0;
  bool nodes_returned_ = false;
  /// By NodeId, for the job that is being tried.
  std::vector<Seconds> likely_ends_;
  EndGuess guess_;
  RunningTraffic traffic_;
  /// By nodes and GPUs per node, the cost on the idle cluster; empty where there is no room.
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::optional<Cost>> on_idle_;
  double now_ = 0;
  std::size_t settled_ = 0;
};

}  // namespace

std::vector<JobOutcome> replay(const RailMap& map, std::span<const ReplayJob> jobs,
                               const ReplayOptions& options,
                               const std::function<void(std::size_t)>& progress) {
  return Simulation(map, jobs, options).run(progress);
}

namespace {

class WeightedMean {
 public:
  void add(double value, double weight) {
    sum_ += value * weight;
    weight_ += weight;
  }
  double value_or(double fallback) const { return weight_ > 0 ? sum_ / weight_ : fallback; }

 private:
  double sum_ = 0;
  double weight_ = 0;
};

double unhealthy_share(const RailMap& map, std::span<const NodeId> nodes) {
  const auto unhealthy =
      std::ranges::count_if(nodes, [&](NodeId node) { return !is_healthy(map.at(node)); });
  return static_cast<double>(unhealthy) / static_cast<double>(nodes.size());
}

}  // namespace

LostTime lost_by(const ReplayJob& job, const JobOutcome& outcome) {
  LostTime lost{.waiting = outcome.idled_gpu_seconds / kSecondsInHour};
  lost.add(shares_lost(outcome.cost), job.gpus() * job.duration / kSecondsInHour);
  return lost;
}

ReplaySummary summarize(const RailMap& map, std::span<const ReplayJob> jobs,
                        std::span<const JobOutcome> outcomes, std::uint32_t node_gpus) {
  const std::vector<NodeState> idle = idle_nodes(map, node_gpus);
  ReplaySummary summary;
  WeightedMean hops, excess, ideal, fewest, aligned, unhealthy, wait, gpu_wait, slowdown;
  const double window = jobs.empty() ? 0 : jobs.back().submit;
  double busy = 0;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    const ReplayJob& job = jobs[i];
    const JobOutcome& outcome = outcomes[i];
    if (!outcome.start) continue;
    const double start = *outcome.start;
    ++summary.started;
    summary.lost.add(lost_by(job, outcome));
    wait.add(start - job.submit, 1);
    gpu_wait.add(start - job.submit, job.gpus());
    summary.longest_deferral = std::max(summary.longest_deferral, outcome.deferred);
    busy += job.gpus() * std::clamp(window - start, 0.0, outcome.duration);
    if (job.nodes == 1) continue;
    const double gpu_time = job.gpus() * job.duration;
    hops.add(outcome.cost.pair_hops, gpu_time);
    slowdown.add(outcome.cost.slowdown, gpu_time);
    summary.worst_slowdown = std::max(summary.worst_slowdown, outcome.cost.slowdown);
    excess.add(outcome.cost.excess(), gpu_time);
    ideal.add(outcome.cost.excess() == 0 ? 1 : 0, gpu_time);
    fewest.add(outcome.cost.domains == outcome.cost.ideal_domains ? 1 : 0, gpu_time);
    unhealthy.add(unhealthy_share(map, outcome.nodes), gpu_time);
    if (job.gpus_per_node < idle[index_of(outcome.nodes[0])].gpu_count)
      aligned.add(outcome.cost.aligned ? 1 : 0, gpu_time);
  }
  summary.never_started = jobs.size() - summary.started;
  summary.pair_hops = hops.value_or(0);
  summary.excess_pair_hops = excess.value_or(0);
  summary.slowdown = slowdown.value_or(1);
  summary.ideal_share = ideal.value_or(1);
  summary.fewest_domains_share = fewest.value_or(1);
  summary.aligned_share = aligned.value_or(1);
  summary.unhealthy_share = unhealthy.value_or(0);
  summary.mean_wait = wait.value_or(0);
  summary.gpu_weighted_wait = gpu_wait.value_or(0);
  if (window > 0) summary.utilization = busy / window / total_gpus(idle);
  return summary;
}

}  // namespace railyard
