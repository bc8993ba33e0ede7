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
  trial_.reserve(future_.size());
}

bool WaitPlanner::place_at(Seconds time, const Request& request, std::span<const NodeState> states,
                           Placement& out) {
  for (std::size_t i = 0; i < states.size(); ++i) {
    NodeState& state = future_[i] = states[i];
    if (!state.eligible || state.busy_until > time) continue;
    state.usable = true;
    state.free_gpus = state.eligible_gpus != 0 ? state.eligible_gpus : first_bits(state.gpu_count);
    state.busy_until = 0;
    state.loads_uplinks = false;
  }
  if (!placer_->place(request, future_, out)) return false;
  out.cost.ideal_pair_hops = std::min(ideal_pair_hops_, out.cost.pair_hops);
  return true;
}

/// Lists the times up to `horizon` at which eligible nodes fall idle, in order.
void WaitPlanner::list_times(std::span<const NodeState> states, Seconds horizon) {
  times_.clear();
  for (const NodeState& state : states) {
    if (state.eligible && state.busy_until > 0 && state.busy_until <= horizon) {
      times_.push_back(state.busy_until);
    }
  }
  std::sort(times_.begin(), times_.end());
  times_.erase(std::unique(times_.begin(), times_.end()), times_.end());
}

/// `out.planned` is free at the last of the times. Moves it to the first that is no worse.
void WaitPlanner::bring_forward(const Request& request, std::span<const NodeState> states,
                                WaitDecision& out) {
  const double enough = shortfall(out.planned.cost) + kHopTolerance;
  std::size_t early = 0;
  std::size_t late = times_.size() - 1;
  for (int step = 0; step < kMaxBisections && early < late; ++step) {
    const std::size_t middle = (early + late) / 2;
    if (place_at(times_[middle], request, states, trial_) && shortfall(trial_.cost) <= enough) {
      late = middle;
      std::swap(trial_, out.planned);
    } else {
      early = middle + 1;
    }
  }
  out.expected_at = std::max(times_[late], request.now);
}

WaitVerdict WaitPlanner::wait_for_ideal(const Request& request, std::span<const NodeState> states,
                                        WaitDecision& out) {
  if (!place_at(kForever, request, states, out.planned) || !is_ideal(out.planned.cost)) {
    return WaitVerdict::Never;
  }
  list_times(states, kForever - 1);
  times_.push_back(kForever);
  bring_forward(request, states, out);
  out.deadline = kForever;
  return WaitVerdict::Wait;
}

// How long a job may wait depends on the gain, and the gain on how long it waits. So this starts
// from the longest conceivable wait and shortens it until the two agree. Time already spent counts
// only toward the deadline, or a job would give up as the placement that it waits for draws near.
WaitVerdict WaitPlanner::wait_within_bounds(const PlaceSettings& settings, Seconds since,
                                            const Request& request,
                                            std::span<const NodeState> states, double now_short,
                                            WaitDecision& out) {
  out.deadline = since + allowance(settings, request, kHopsAtDeadline);
  if (out.deadline <= request.now) return WaitVerdict::Start;
  const auto horizon = [&](double gain) {
    return std::min(out.deadline, request.now + allowance(settings, request, gain));
  };
  list_times(states, horizon(now_short));
  for (int round = 0; round < kMaxRounds && !times_.empty(); ++round) {
    if (!place_at(times_.back(), request, states, out.planned)) break;
    const double gain = now_short - shortfall(out.planned.cost);
    if (gain <= kHopTolerance) break;
    if (times_.back() <= horizon(gain)) {
      bring_forward(request, states, out);
      return WaitVerdict::Wait;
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
  ideal_pair_hops_ = available.cost.ideal_pair_hops;
  // Otherwise a range would grow with the free nodes, and its cost with it.
  Request same_size = request;
  same_size.min_nodes = same_size.max_nodes = available.nodes.size();
  if (patience.mode == RailsMode::Strict) {
    out.verdict = wait_for_ideal(same_size, states, out);
  } else if (patience.mode == RailsMode::Auto) {
    const Seconds since = std::min(patience.waiting_since.value_or(request.now), request.now);
    out.verdict =
        wait_within_bounds(settings, since, same_size, states, shortfall(available.cost), out);
  }
}

}  // namespace railyard
