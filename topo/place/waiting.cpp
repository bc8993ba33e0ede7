#include "topo/place/waiting.h"

#include <algorithm>
#include <deque>
#include <iterator>
#include <numeric>

#include "topo/base/bits.h"
#include "topo/place/objective.h"

namespace railyard {
namespace {

/// A job that fails as it starts says nothing about one that has been running for a while.
constexpr Seconds kShortestLesson = 300;
constexpr float kFewestJobs = 20;
/// When so many have been seen, each counts for half.
constexpr float kMostJobs = 4000;
/// The guess is the time by which this share of such jobs have ended. It is early, since a job that
/// waits needs only some of many to end. In replays, waits are then about as long as expected.
constexpr float kEndedShare = 1.0F / 3;

}  // namespace

void EndGuess::learn(Seconds ran, Seconds limit) {
  if (ran < kShortestLesson || limit <= 0 || limit >= kForever / 2) return;
  const std::size_t steps = std::min(ran, limit) * kSteps / limit;
  for (std::size_t step = 0; step <= steps; ++step) ++reached_[step];
  if (reached_[0] < kMostJobs) return;
  for (float& jobs : reached_) jobs /= 2;
}

Seconds EndGuess::likely_end(Seconds start, Seconds end, Seconds now) const {
  if (end >= kForever || now < start || now >= end) return end;
  const Seconds limit = end - start;
  const auto* here = reached_.begin() + (now - start) * kSteps / limit;
  if (*here < kFewestJobs) return end;
  const float left = *here * (1 - kEndedShare);
  const auto* then = std::partition_point(here, reached_.end(), [&](float n) { return n > left; });
  return std::clamp(start + limit * (then - reached_.begin()) / Seconds{kSteps}, now + 1, end);
}

double EndGuess::used_share() const {
  if (reached_[0] < kFewestJobs) return 1;
  return std::reduce(reached_.begin() + 1, reached_.end(), reached_[0] / 2) / reached_[0] /
         (kSteps + 0.5);
}

double worth_of_waiting(const PlaceSettings& settings, const Cost& cost) {
  return settings.wait_factor ? *settings.wait_factor * shortfall(cost) : cost.loss.total();
}

namespace {

/// Under a site's WaitFactor, a job waits no longer in all than so many hops are worth.
constexpr double kHopsAtDeadline = 3;

/// How many later times are tried. Each is one call of the Placer.
constexpr int kMostTries = 10;
constexpr int kMostTriesOfLargeJob = 4;

/// One job's view of the cluster at later times.
struct Outlook {
  Seconds idle_at(std::size_t node) const {
    return bounds.likely_ends.empty() ? states[node].busy_until : bounds.likely_ends[node];
  }

  bool may_start(std::size_t node, Seconds time) const {
    return states[node].eligible &&
           (bounds.last_starts.empty() || time <= bounds.last_starts[node]);
  }

  /// The times up to `horizon` at which a node falls idle and can be had, in order.
  std::vector<Seconds> times_until(Seconds horizon) const {
    std::vector<Seconds> times;
    for (std::size_t i = 0; i < states.size(); ++i) {
      const Seconds time = idle_at(i);
      if (time > 0 && time <= horizon && may_start(i, time)) times.push_back(time);
    }
    std::ranges::sort(times);
    times.erase(std::unique(times.begin(), times.end()), times.end());
    return times;
  }

  /// Gives how much better `out` is than what is available now.
  double place_at(Seconds time, Placement& out) const {
    std::vector<NodeState> future(states.begin(), states.end());
    for (std::size_t i = 0; i < future.size(); ++i) {
      NodeState& state = future[i];
      const bool open = may_start(i, time);
      state.usable = state.usable && open;
      if (!open || idle_at(i) > time) continue;
      state.usable = true;
      state.free_gpus =
          state.eligible_gpus != 0 ? state.eligible_gpus : first_bits(state.gpu_count);
      state.busy_until = 0;
      state.loads_uplinks = false;
    }
    Request rough = request;
    rough.rough = true;
    std::optional<Placement> later = placer.place({rough, future});
    if (!later) return 0;
    out = std::move(*later);
    out.cost.hold_to(available);
    return worth_of_waiting(settings, available) - worth_of_waiting(settings, out.cost);
  }

  /// Sets the wait to the one of `times` at which the job saves the most beyond what it waits, if
  /// it runs for `run_time`. False if none pays. It halves the spans of times that could still beat
  /// the best so far, which is exact while its tries last.
  bool choose_time(std::span<const Seconds> times, double run_time, Wait& wait) const {
    const auto net = [&](double gain, Seconds time) {
      return static_cast<Seconds>(run_time * gain) - (time - request.now);
    };
    Seconds best = -1;
    // Each with the most that any of its times could gain.
    std::deque spans{std::pair(times, worth_of_waiting(settings, available))};
    const int most_tries = request.min_nodes > kLargeJob ? kMostTriesOfLargeJob : kMostTries;
    for (int tries = 0; tries < most_tries && !spans.empty(); spans.pop_front()) {
      std::span<const Seconds> span = spans.front().first;
      const double most = spans.front().second;
      while (!span.empty() && net(most, span.back()) <= best) span = span.first(span.size() - 1);
      if (span.empty() || most <= kHopTolerance) continue;
      // The last time mostly shows that there is nothing to wait for.
      const std::size_t at = tries++ == 0 ? span.size() - 1 : span.size() / 2;
      Placement later;
      const double gain = place_at(span[at], later);
      if (gain > kHopTolerance && net(gain, span[at]) > best) {
        best = net(gain, span[at]);
        wait.awaited = std::move(later);
        wait.expected = std::max(span[at], request.now);
      }
      // An earlier start can only be better where the plans of other jobs close nodes over time.
      const auto closes = [&](Seconds last) { return last >= span.front() && last < span[at]; };
      spans.emplace_back(span.first(at),
                         std::ranges::any_of(bounds.last_starts, closes) ? most : gain);
      spans.emplace_back(span.subspan(at + 1), most);
    }
    return best >= 0;
  }

  /// Takes the awaited nodes that have room now, and makes up the rest from those that the job kept
  /// before. Failing that, any nodes will do.
  std::optional<Placement> choose_kept(const Wait& wait) const {
    std::vector<NodeState> offer(states.begin(), states.end());
    for (NodeState& state : offer) state.usable = false;
    const auto open = [&](NodeId node) {
      const std::size_t i = index_of(node);
      return offer[i].usable = states[i].can_serve(request) && may_start(i, wait.expected);
    };
    std::vector<NodeId> awaited;
    std::ranges::copy_if(wait.awaited.nodes, std::back_inserter(awaited), open);
    if (!std::ranges::all_of(request.required, open)) return std::nullopt;
    Problem beside_awaited{request, offer};
    beside_awaited.request.required = awaited;
    std::ranges::for_each(bounds.kept, open);
    std::optional<Placement> kept =
        bounds.kept.empty() ? std::nullopt : placer.place(beside_awaited);
    if (kept) return kept;
    for (std::size_t i = 0; i < offer.size(); ++i) open(static_cast<NodeId>(i));
    kept = placer.place(beside_awaited);
    return kept ? kept : placer.place({request, offer});
  }

  const Placer& placer;
  const PlaceSettings& settings;
  const WaitBounds& bounds;
  const Request& request;
  std::span<const NodeState> states;
  const Cost& available;
};

}  // namespace

// Time already spent counts only toward the deadline, or a job would give up as the placement that
// it waits for draws near.
std::optional<Wait> plan_wait(const Placer& placer, const PlaceSettings& settings,
                              const WaitBounds& bounds, Problem problem,
                              const Placement& available) {
  Request& request = problem.request;
  request.no_detour = true;
  if (available.is_detour) {
    std::optional<Placement> direct = placer.place(problem);
    if (!direct) return std::nullopt;
    direct->cost.hold_to(available.cost);
    return plan_wait(placer, settings, bounds, problem, *direct);
  }
  // What a wait may cost is a share of the job's run time, which only a time limit tells.
  const double worth = worth_of_waiting(settings, available.cost);
  if (worth <= 0 || request.time_limit >= kForever) return std::nullopt;
  const auto of_limit = [&](double share) {
    return static_cast<Seconds>(std::clamp(static_cast<double>(request.time_limit) * share, 0.0,
                                           static_cast<double>(settings.max_wait)));
  };
  // Otherwise a range would grow with the free nodes, and its cost with it.
  request.min_nodes = request.max_nodes = available.nodes.size();
  const Seconds since = std::min(bounds.clock.since, request.now);
  // A deadline that has been given never moves away. Nor does it come closer as the job gathers
  // better nodes, and so has less left to gain.
  const bool has_deadline = bounds.clock.deadline < kForever;
  const Seconds longest = settings.wait_factor ? of_limit(*settings.wait_factor * kHopsAtDeadline)
                          : has_deadline       ? settings.max_wait
                                               : of_limit(worth);
  const Seconds deadline = std::min(bounds.clock.deadline, since + longest);
  if (deadline <= request.now) return std::nullopt;
  const Outlook outlook{placer, settings, bounds, request, problem.states, available.cost};
  const double run_time =
      static_cast<double>(request.time_limit) * (settings.wait_factor ? 1 : bounds.used_share);
  const Seconds horizon =
      std::min(deadline, request.now + std::min(of_limit(worth), bounds.window));
  Wait wait{.clock = {since, deadline}};
  if (!outlook.choose_time(outlook.times_until(horizon), run_time, wait)) return std::nullopt;
  if (!bounds.keeps_gpus) return wait;
  std::optional<Placement> kept = outlook.choose_kept(wait);
  if (!kept) return std::nullopt;
  wait.kept = std::move(*kept);
  return wait;
}

}  // namespace railyard
