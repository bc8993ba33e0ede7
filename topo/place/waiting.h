// Whether a job that could start now should wait for a better placement, under --rails=auto.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "topo/place/placer.h"
#include "topo/place/settings.h"

namespace railyard {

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
};

/// Keep one and pass it again, as with a Placement.
struct Wait {
  Placement awaited;
  /// A placement that is free now, with as many of the awaited nodes as are. The job keeps its GPUs
  /// from other jobs, which is what makes the deadline true.
  Placement kept;
  Seconds expected = 0;
  WaitClock clock;
};

/// Like the Placer that it uses, it allocates when it is built and serves one thread at a time.
class WaitPlanner {
 public:
  /// `placer` must outlive the planner and stay where it is.
  explicit WaitPlanner(Placer& placer);

  /// `available` is what Placer::place gave for the same request and states, with the job's own
  /// ideal. False if the job should start on it.
  bool plan(const PlaceSettings& settings, const WaitBounds& bounds, const Request& request,
            std::span<const NodeState> states, const Placement& available, Wait& out);

 private:
  Seconds idle_at(std::size_t node) const;
  bool may_start(std::size_t node, Seconds time) const;
  void list_times(Seconds horizon);
  bool place_at(Seconds time, Placement& out);
  void bring_forward(Wait& out);
  bool choose_kept(Wait& out);

  Placer* placer_;
  std::vector<NodeState> future_;
  std::vector<Seconds> times_;
  std::vector<NodeId> required_;
  Placement trial_;

  WaitBounds bounds_;
  Request request_;
  std::span<const NodeState> states_;
  /// Only its ideal is read.
  Cost ideal_;
};

/// Whether MaxIdlePercent lets waiting jobs keep `kept` of a partition's `total` GPUs.
inline bool within_idle_cap(const PlaceSettings& settings, std::uint64_t kept,
                            std::uint64_t total) {
  const double percent = settings.max_idle_percent.value_or(100);
  return percent > 0 && 100 * static_cast<double>(kept) <= percent * static_cast<double>(total);
}

}  // namespace railyard
