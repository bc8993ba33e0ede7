// Whether a job that could start now should wait for a better placement.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "topo/place/placer.h"
#include "topo/place/settings.h"

namespace railyard {

struct Patience {
  RailsMode mode = RailsMode::Auto;
  /// When the job was first told to wait. The caller keeps it, across restarts too: it is all the
  /// state that waiting has, and what bounds it.
  std::optional<Seconds> waiting_since;
};

enum class WaitVerdict : std::uint8_t {
  Start,
  Wait,
  /// Strict only: no ideal placement exists even when every eligible node is idle.
  Never,
};

/// The fields after `verdict` hold for Wait. Keep one and pass it again, as with a Placement.
struct WaitDecision {
  WaitVerdict verdict = WaitVerdict::Start;
  /// The better placement, which backfill should plan.
  Placement planned;
  /// When time limits say that it is free. Under strict, kForever when a job has no limit.
  Seconds expected_at = 0;
  /// From then on the job takes what there is. kForever under strict.
  Seconds deadline = 0;
};

/// Like the Placer that it uses, it allocates when it is built and serves one thread at a time.
class WaitPlanner {
 public:
  /// `placer` must outlive the planner and stay where it is.
  explicit WaitPlanner(Placer& placer);

  /// `available` is what Placer::place gave for the same request and states, with the job's own
  /// ideal. When it is ideal, or the mode is now or off, the answer is Start and nothing else is
  /// read.
  void decide(const PlaceSettings& settings, const Patience& patience, const Request& request,
              std::span<const NodeState> states, const Placement& available, WaitDecision& out);

 private:
  WaitVerdict wait_for_ideal(const Request& request, std::span<const NodeState> states,
                             WaitDecision& out);
  WaitVerdict wait_within_bounds(const PlaceSettings& settings, Seconds since,
                                 const Request& request, std::span<const NodeState> states,
                                 double now_short, WaitDecision& out);
  void list_times(std::span<const NodeState> states, Seconds horizon);
  void bring_forward(const Request& request, std::span<const NodeState> states, WaitDecision& out);
  bool place_at(Seconds time, const Request& request, std::span<const NodeState> states,
                Placement& out);

  Placer* placer_;
  std::vector<NodeState> future_;
  std::vector<Seconds> times_;
  Placement trial_;
  double ideal_pair_hops_ = 0;
};

}  // namespace railyard
