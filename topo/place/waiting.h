// Whether a job that could start now should wait for a better placement, under --rails=auto.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "topo/place/placer.h"
#include "topo/place/request.h"

namespace railyard {

/// Bisects `values`, which must not be empty, for the first that `serves`. It calls that at most
/// `steps` times, and so may give a later one. The last value is taken to serve without a call.
template <typename Values, typename Serves>
auto first_that_serves(const Values& values, int steps, Serves serves) {
  auto early = values.begin();
  auto late = std::prev(values.end());
  for (; steps > 0 && early < late; --steps) {
    const auto middle = early + (late - early) / 2;
    serves(*middle) ? late = middle : early = middle + 1;
  }
  return *late;
}

/// When running jobs may end. Most end long before their time limits, so this learns from the jobs
/// that have ended what share of its limit a job uses.
class EndGuess {
 public:
  void learn(Seconds ran, Seconds limit);

  /// Of a job that is still running at `now`, and reaches its limit at `end`. It is `end` itself
  /// until enough jobs have got as far into their limits, and for a job with no limit.
  Seconds likely_end(Seconds start, Seconds end, Seconds now) const;
  /// The mean share of its limit that a job uses; 1 until enough have ended.
  double used_share() const;

 private:
  static constexpr std::size_t kSteps = 64;

  /// How many jobs used at least so many steps of their limits. Old ones count for less.
  std::array<float, kSteps + 1> reached_{};
};

/// A job's wait so far. The caller keeps it, across restarts too, since it bounds the wait.
struct WaitClock {
  Seconds since = kForever;
  Seconds deadline = kForever;
};

struct WaitBounds {
  WaitClock clock;
  /// The nodes that the job keeps already. Their GPUs count as free in its states.
  std::span<const NodeId> kept;
  /// How far ahead backfill plans.
  Seconds window = kForever;
  /// By NodeId, when each busy node will likely be idle. Empty to go by NodeState::busy_until.
  std::span<const Seconds> likely_ends;
  /// By NodeId, the latest start on each node that delays no job ahead in the queue. May be empty.
  std::span<const Seconds> last_starts;
  /// As EndGuess::used_share.
  double used_share = 1;
  /// False where backfill's reservation stands in for Wait::kept.
  bool keeps_gpus = true;
};

struct Wait {
  Placement awaited;
  /// A placement that is free now, with as many of the awaited nodes as are. The job keeps its GPUs
  /// from other jobs, which is what makes the deadline true.
  Placement kept;
  Seconds expected = 0;
  WaitClock clock;
};

/// What a job would save on an ideal placement, as a share of its time. It waits no longer than it
/// expects to save, since it idles as many GPUs as it would run on.
double worth_of_waiting(const PlaceSettings& settings, const Cost& cost);

/// `available` is what `placer` gave for the problem, with the job's own ideal. Empty if the job
/// should start on it.
std::optional<Wait> plan_wait(const Placer& placer, const PlaceSettings& settings,
                              const WaitBounds& bounds, Problem problem,
                              const Placement& available);

/// Whether MaxIdlePercent lets waiting jobs keep `kept` of a partition's `total` GPUs.
inline bool within_idle_cap(const PlaceSettings& settings, std::uint64_t kept,
                            std::uint64_t total) {
  const double percent = settings.max_idle_percent.value_or(100);
  return percent > 0 && 100 * static_cast<double>(kept) <= percent * static_cast<double>(total);
}

}  // namespace railyard
