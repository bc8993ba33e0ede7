#include "topo/place/waiting.h"

#include <algorithm>

#include "topo/place/bits.h"

namespace railyard {
namespace {

/// Being unaligned, or on an unhealthy rail, weighs as much as so many pair hops.
constexpr double kUnalignedHops = 1;
constexpr double kUnhealthyHops = 3;

double shortfall(const Cost& cost) {
  return cost.excess() + (cost.aligned ? 0 : kUnalignedHops) +
         (cost.unhealthy_nodes == 0 ? 0 : kUnhealthyHops);
}

/// How long a job may wait in all for a placement that is `gain` better.
Seconds allowance(const PlaceSettings& settings, const Request& request, double gain) {
  const double seconds = settings.wait_factor * static_cast<double>(request.time_limit) * gain;
  return static_cast<Seconds>(std::clamp(seconds, 0.0, static_cast<double>(settings.max_wait)));
}

}  // namespace

WaitPlanner::WaitPlanner(Placer& placer) : placer_(&placer), future_(placer.map().nodes.size()) {
  times_.reserve(future_.size() + 1);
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
  return placer_->place(request, future_, out);
}

void WaitPlanner::decide(const PlaceSettings& settings, const Patience& patience,
                         const Request& request, std::span<const NodeState> states,
                         const Placement& available, WaitDecision& out) {
  out.verdict = WaitVerdict::Start;
  const bool strict = patience.mode == RailsMode::Strict;
  const bool willing =
      patience.mode == RailsMode::Auto && (!patience.interactive || settings.interactive_wait);
  if (available.cost.ideal() || !(strict || willing)) return;
  const double now_short = shortfall(available.cost);
  const Seconds since = std::min(patience.waiting_since.value_or(request.now), request.now);
  const Seconds horizon = strict ? kForever : since + allowance(settings, request, now_short);
  if (horizon <= request.now) return;

  times_.clear();
  for (const NodeState& state : states) {
    if (state.eligible && state.busy_until > 0 && state.busy_until <= horizon) {
      times_.push_back(state.busy_until);
    }
  }
  if (strict) times_.push_back(kForever);
  if (times_.empty()) return;
  std::sort(times_.begin(), times_.end());
  times_.erase(std::unique(times_.begin(), times_.end()), times_.end());
  Request later = request;
  if (!strict) later.min_nodes = later.max_nodes = available.nodes.size();
  if (!place_at(times_.back(), later, states, out.planned)) return;
  const double best = shortfall(out.planned.cost);
  if (strict && best > 0) {
    out.verdict = WaitVerdict::Never;
    return;
  }
  if (best >= now_short - kHopTolerance) return;
  std::size_t low = 0, high = times_.size() - 1;
  while (low < high) {
    const std::size_t middle = (low + high) / 2;
    if (place_at(times_[middle], later, states, trial_) &&
        shortfall(trial_.cost) <= best + kHopTolerance) {
      high = middle;
      std::swap(trial_, out.planned);
    } else {
      low = middle + 1;
    }
  }
  out.expected_at = std::max(times_[high], request.now);
  out.deadline = strict ? kForever : since + allowance(settings, request, now_short - best);
  if (out.expected_at <= out.deadline && request.now < out.deadline)
    out.verdict = WaitVerdict::Wait;
}

}  // namespace railyard
