#include "topo/sim/replay.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <queue>

#include "topo/base/bits.h"
#include "topo/base/size_limits.h"
#include "topo/place/objective.h"
#include "topo/place/waiting.h"
#include "topo/sim/place_input.h"
#include "topo/sim/stock_model.h"

namespace railyard {
namespace {

enum class EventKind : std::uint8_t { Submit, End, Deadline };

struct Event {
  double time = 0;
  std::size_t job = 0;
  EventKind kind = EventKind::Submit;
  auto operator<=>(const Event&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// A job that has chosen to wait.
struct Hold {
  double since = 0;
  Seconds deadline = 0;
  Seconds expected_at = 0;
  std::vector<NodeId> nodes;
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
        outcomes_(jobs.size()) {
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
      if (event.kind == EventKind::Deadline && !holds_.contains(event.job)) continue;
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
            .time_limit = job.time_limit};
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

  /// Opens or closes the nodes that earlier jobs have planned for a time when `job` could be
  /// running.
  void set_held_nodes(std::size_t job, const Request& request, bool open) {
    for (auto hold = holds_.begin(); hold != holds_.lower_bound(job); ++hold) {
      const bool ends_first = request.now + request.time_limit <= hold->second.expected_at;
      for (const NodeId node : hold->second.nodes) {
        states_[index_of(node)].eligible = open;
        if (!ends_first) states_[index_of(node)].usable = open;
      }
    }
  }

  bool try_start(std::size_t job) {
    if (with_free_[jobs_[job].gpus_per_node] < jobs_[job].nodes) return false;
    const Request request = request_of(job);
    set_held_nodes(job, request, false);
    const bool placed = place(request, states_);
    if (placed) {
      Patience patience{mode_of(options_.policy)};
      if (holds_.contains(job)) patience.waiting_since = static_cast<Seconds>(holds_[job].since);
      planner_.decide(options_.settings, patience, request, states_, placement_, decision_);
    }
    set_held_nodes(job, request, true);
    // Never can only mean that earlier jobs hold the nodes: submit() has seen it possible.
    if (!placed || decision_.verdict == WaitVerdict::Never) return false;
    if (decision_.verdict == WaitVerdict::Wait) {
      defer(job);
      return false;
    }
    start(job);
    return true;
  }

  void defer(std::size_t job) {
    Hold& hold = holds_.try_emplace(job, Hold{.since = now_}).first->second;
    if (decision_.deadline != hold.deadline && decision_.deadline < kForever) {
      events_.push({static_cast<double>(decision_.deadline), job, EventKind::Deadline});
    }
    hold.deadline = decision_.deadline;
    hold.expected_at = decision_.expected_at;
    hold.nodes = decision_.planned.nodes;
  }

  void start(std::size_t job) {
    const auto hold = holds_.extract(job);
    outcomes_[job] = {now_, hold ? now_ - hold.mapped().since : 0, placement_.nodes,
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
      const auto started = static_cast<Seconds>(std::ceil(outcomes_[job].start.value_or(now_)));
      state.busy_until =
          std::max(state.busy_until, std::min(started + jobs_[job].time_limit, kForever));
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
  std::map<std::size_t, Hold> holds_;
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
