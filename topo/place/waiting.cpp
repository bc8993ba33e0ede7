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
constexpr int kMaxBisections = 6;
constexpr int kMaxLargeBisections = 2;

/// How long a job may wait for a placement that is `gain` better.
Seconds allowance(const PlaceSettings& settings, const Request& request, double gain) {
  const double seconds = settings.wait_factor * static_cast<double>(request.time_limit) * gain;
  return static_cast<Seconds>(std::clamp(seconds, 0.0, static_cast<double>(settings.max_wait)));
}

}  // namespace

WaitPlanner::WaitPlanner(Placer& placer) : placer_(&placer), future_(placer.map().nodes.size()) {
  times_.reserve(future_.size());
  required_.reserve(future_.size());
  trial_.reserve(future_.size());
}

Seconds WaitPlanner::idle_at(std::size_t node) const {
  return bounds_.likely_ends.empty() ? states_[node].busy_until : bounds_.likely_ends[node];
}

bool WaitPlanner::may_start(std::size_t node, Seconds time) const {
  return states_[node].eligible &&
         (bounds_.last_starts.empty() || time <= bounds_.last_starts[node]);
}

/// Lists the times up to `horizon` at which a node falls idle and can be had, in order.
void WaitPlanner::list_times(Seconds horizon) {
  times_.clear();
  for (std::size_t i = 0; i < states_.size(); ++i) {
    const Seconds time = idle_at(i);
    if (time > 0 && time <= horizon && may_start(i, time)) times_.push_back(time);
  }
  std::sort(times_.begin(), times_.end());
  times_.erase(std::unique(times_.begin(), times_.end()), times_.end());
}

bool WaitPlanner::place_at(Seconds time, Placement& out) {
  for (std::size_t i = 0; i < states_.size(); ++i) {
    NodeState& state = future_[i] = states_[i];
    const bool open = may_start(i, time);
    state.usable = state.usable && open;
    if (!open || idle_at(i) > time) continue;
    state.usable = true;
    state.free_gpus = state.eligible_gpus != 0 ? state.eligible_gpus : first_bits(state.gpu_count);
    state.busy_until = 0;
    state.loads_uplinks = false;
  }
  Request rough = request_;
  rough.rough = true;
  if (!placer_->place(rough, future_, out)) return false;
  out.cost.hold_to(ideal_);
  return true;
}

/// `out.awaited` is free at the last of the times. Moves it to the first that is no worse.
void WaitPlanner::bring_forward(Wait& out) {
  const double enough = shortfall(out.awaited.cost) + kHopTolerance;
  std::size_t early = 0;
  std::size_t late = times_.size() - 1;
  for (int step = 0;
       step < (request_.min_nodes > kLargeJob ? kMaxLargeBisections : kMaxBisections) &&
       early < late;
       ++step) {
    const std::size_t middle = (early + late) / 2;
    if (place_at(times_[middle], trial_) && shortfall(trial_.cost) <= enough) {
      late = middle;
      std::swap(trial_, out.awaited);
    } else {
      early = middle + 1;
    }
  }
  out.expected = std::max(times_[late], request_.now);
}

/// Takes the awaited nodes that have room now, and makes up the rest from those that the job kept
/// before. Failing that, any nodes will do.
bool WaitPlanner::choose_kept(Wait& out) {
  const auto open = [&](std::size_t i) {
    const bool whole = request_.gpus_per_node == kAllGpus;
    return future_[i].usable =
               states_[i].usable && may_start(i, out.expected) &&
               (whole || count_bits(states_[i].free_gpus) >= request_.gpus_per_node);
  };
  std::copy(states_.begin(), states_.end(), future_.begin());
  for (NodeState& state : future_) state.usable = false;
  required_.clear();
  for (const NodeId node : out.awaited.nodes) {
    if (open(index_of(node))) required_.push_back(node);
  }
  for (const NodeId node : request_.required) {
    if (!future_[index_of(node)].usable) return false;
  }
  Request beside_awaited = request_;
  beside_awaited.required = required_;
  for (const NodeId node : bounds_.kept) open(index_of(node));
  if (!bounds_.kept.empty() && placer_->place(beside_awaited, future_, out.kept)) return true;
  for (std::size_t i = 0; i < states_.size(); ++i) open(i);
  return placer_->place(beside_awaited, future_, out.kept) ||
         placer_->place(request_, future_, out.kept);
}

// How long a job may wait depends on the gain, and the gain on how long it waits. So this starts
// from the longest conceivable wait and shortens it until the two agree. Time already spent counts
// only toward the deadline, or a job would give up as the placement that it waits for draws near.
bool WaitPlanner::plan(const PlaceSettings& settings, const WaitBounds& bounds,
                       const Request& request, std::span<const NodeState> states,
                       const Placement& available, Wait& out) {
  // What a wait may cost is a share of the job's run time, which only a time limit tells.
  if (is_ideal(available.cost) || request.time_limit >= kForever) return false;
  bounds_ = bounds;
  states_ = states;
  ideal_ = available.cost;
  request_ = request;
  // Otherwise a range would grow with the free nodes, and its cost with it.
  request_.min_nodes = request_.max_nodes = available.nodes.size();
  const Seconds since = std::min(bounds.clock.since, request.now);
  // A deadline that has been given may come closer, but never moves away.
  out.clock = {since, std::min(bounds.clock.deadline,
                               since + allowance(settings, request, kHopsAtDeadline))};
  if (out.clock.deadline <= request.now) return false;
  const auto horizon = [&](double gain) {
    return std::min(out.clock.deadline,
                    request.now + std::min(allowance(settings, request, gain), bounds.window));
  };
  const double now_short = shortfall(available.cost);
  list_times(horizon(now_short));
  for (int round = 0; round < kMaxRounds && !times_.empty(); ++round) {
    const bool placed = place_at(times_.back(), out.awaited);
    const double gain = placed ? now_short - shortfall(out.awaited.cost) : 0;
    if (gain > kHopTolerance && times_.back() > horizon(gain)) {
      times_.erase(std::upper_bound(times_.begin(), times_.end(), horizon(gain)), times_.end());
      continue;
    }
    if (gain > kHopTolerance) {
      bring_forward(out);
      return choose_kept(out);
    }
    // An earlier start can only be better where the plans of other jobs close nodes over time.
    if (bounds.last_starts.empty()) break;
    times_.resize(times_.size() / 2);
  }
  return false;
}

}  // namespace railyard
