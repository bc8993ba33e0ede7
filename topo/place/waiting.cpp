#include "topo/place/waiting.h"

#include <algorithm>

#include "topo/base/bits.h"
#include "topo/place/objective.h"

namespace railyard {
namespace {

/// In all, a job waits no longer than so many hops are worth.
constexpr double kHopsAtDeadline = 3;

/// Each round or bisection is one call of the Placer.
constexpr int kMaxRounds = 4;
constexpr int kMaxBisections = 10;

/// How long a job may wait for a placement that is `gain` better.
Seconds allowance(const PlaceSettings& settings, const Request& request, double gain) {
  const double seconds = settings.wait_factor * static_cast<double>(request.time_limit) * gain;
  return static_cast<Seconds>(std::clamp(seconds, 0.0, static_cast<double>(settings.max_wait)));
}

}  // namespace

WaitPlanner::WaitPlanner(Placer& placer) : placer_(&placer), future_(placer.map().nodes.size()) {
  times_.reserve(future_.size() + 1);
  required_.reserve(future_.size());
  trial_.reserve(future_.size());
}

Seconds WaitPlanner::idle_at(std::size_t node) const {
  return patience_.likely_ends.empty() ? states_[node].busy_until : patience_.likely_ends[node];
}

bool WaitPlanner::place_at(Seconds time, Placement& out) {
  for (std::size_t i = 0; i < states_.size(); ++i) {
    NodeState& state = future_[i] = states_[i];
    state.usable = state.usable && state.eligible;
    if (!state.eligible || idle_at(i) > time) continue;
    state.usable = true;
    state.free_gpus = state.eligible_gpus != 0 ? state.eligible_gpus : first_bits(state.gpu_count);
    state.busy_until = 0;
    state.loads_uplinks = false;
  }
  if (!placer_->place(request_, future_, out)) return false;
  out.cost.hold_to(ideal_);
  return true;
}

/// Lists the times up to `horizon` at which eligible nodes fall idle, in order.
void WaitPlanner::list_times(Seconds horizon) {
  times_.clear();
  for (std::size_t i = 0; i < states_.size(); ++i) {
    const Seconds time = idle_at(i);
    if (states_[i].eligible && time > 0 && time <= horizon) times_.push_back(time);
  }
  std::sort(times_.begin(), times_.end());
  times_.erase(std::unique(times_.begin(), times_.end()), times_.end());
}

/// `out.planned` is free at the last of the times. Moves it to the first that is no worse.
void WaitPlanner::bring_forward(WaitDecision& out) {
  const double enough = shortfall(out.planned.cost) + kHopTolerance;
  std::size_t early = 0;
  std::size_t late = times_.size() - 1;
  for (int step = 0; step < kMaxBisections && early < late; ++step) {
    const std::size_t middle = (early + late) / 2;
    if (place_at(times_[middle], trial_) && shortfall(trial_.cost) <= enough) {
      late = middle;
      std::swap(trial_, out.planned);
    } else {
      early = middle + 1;
    }
  }
  out.hold.planned.assign(out.planned.nodes.begin(), out.planned.nodes.end());
  out.hold.expected_at = std::max(times_[late], request_.now);
}

WaitVerdict WaitPlanner::wait_for_ideal(WaitDecision& out) {
  if (!place_at(kForever, out.planned) || !is_ideal(out.planned.cost)) return WaitVerdict::Never;
  list_times(kForever - 1);
  times_.push_back(kForever);
  bring_forward(out);
  out.hold.kept.clear();
  out.hold.deadline = kForever;
  return WaitVerdict::Wait;
}

/// Keeps the planned nodes that have room now, which are held in any case, and makes up the rest
/// from those that the job kept before. Failing that, any nodes will do.
bool WaitPlanner::keep_nodes(WaitHold& hold) {
  const auto has_room = [&](std::size_t i) {
    const bool whole = request_.gpus_per_node == kAllGpus;
    return states_[i].usable && states_[i].eligible &&
           (whole || count_bits(states_[i].free_gpus) >= request_.gpus_per_node);
  };
  const auto open = [&](std::size_t i) { future_[i].usable = has_room(i); };
  std::copy(states_.begin(), states_.end(), future_.begin());
  for (NodeState& state : future_) state.usable = false;
  required_.clear();
  for (const NodeId node : hold.planned) {
    open(index_of(node));
    if (has_room(index_of(node))) required_.push_back(node);
  }
  Request beside_planned = request_;
  beside_planned.required = required_;
  bool found = false;
  if (patience_.held != nullptr) {
    for (const NodeId node : patience_.held->kept) open(index_of(node));
    found = placer_->place(beside_planned, future_, trial_);
  }
  if (!found) {
    for (std::size_t i = 0; i < states_.size(); ++i) open(i);
    found = placer_->place(beside_planned, future_, trial_) ||
            placer_->place(request_, future_, trial_);
  }
  hold.kept.assign(trial_.nodes.begin(), trial_.nodes.end());
  return found;
}

// How long a job may wait depends on the gain, and the gain on how long it waits. So this starts
// from the longest conceivable wait and shortens it until the two agree. Time already spent counts
// only toward the deadline, or a job would give up as the placement that it waits for draws near.
WaitVerdict WaitPlanner::wait_within_bounds(const PlaceSettings& settings, double now_short,
                                            WaitDecision& out) {
  // What a wait may cost is a share of the job's run time, and nothing is known of this one's.
  if (request_.time_limit >= kForever) return WaitVerdict::Start;
  const Seconds now = request_.now;
  WaitHold& hold = out.hold;
  hold.deadline = hold.since + allowance(settings, request_, kHopsAtDeadline);
  // A deadline that has been given may come closer, but never moves away.
  if (patience_.held != nullptr) hold.deadline = std::min(hold.deadline, patience_.held->deadline);
  if (hold.deadline <= now) return WaitVerdict::Start;
  const auto horizon = [&](double gain) {
    return std::min(hold.deadline,
                    now + std::min(allowance(settings, request_, gain), patience_.window));
  };
  list_times(horizon(now_short));
  for (int round = 0; round < kMaxRounds && !times_.empty(); ++round) {
    if (!place_at(times_.back(), out.planned)) break;
    const double gain = now_short - shortfall(out.planned.cost);
    if (gain <= kHopTolerance) break;
    if (times_.back() <= horizon(gain)) {
      bring_forward(out);
      return keep_nodes(hold) ? WaitVerdict::Wait : WaitVerdict::Start;
    }
    times_.erase(std::upper_bound(times_.begin(), times_.end(), horizon(gain)), times_.end());
  }
  return WaitVerdict::Start;
}

void WaitPlanner::decide(const PlaceSettings& settings, const Patience& patience,
                         const Request& request, std::span<const NodeState> states,
                         const Placement& available, WaitDecision& out) {
  out.verdict = WaitVerdict::Start;
  if (is_ideal(available.cost)) return;
  patience_ = patience;
  states_ = states;
  ideal_ = available.cost;
  request_ = request;
  // Otherwise a range would grow with the free nodes, and its cost with it.
  request_.min_nodes = request_.max_nodes = available.nodes.size();
  out.hold.since = patience.held ? std::min(patience.held->since, request.now) : request.now;
  if (patience.mode == RailsMode::Strict) {
    out.verdict = wait_for_ideal(out);
  } else if (patience.mode == RailsMode::Auto) {
    out.verdict = wait_within_bounds(settings, shortfall(available.cost), out);
  }
  out.saves_domains = out.planned.cost.domains < available.cost.domains;
}

}  // namespace railyard
