// Whether a job that could start now should wait for a better placement.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "topo/place/placer.h"
#include "topo/place/settings.h"
#include "topo/place/wait_hold.h"

namespace railyard {

struct Patience {
  RailsMode mode = RailsMode::Auto;
  /// The job's hold from the last time, if it has waited. The caller keeps it, across restarts too:
  /// it is all the state that waiting has, and what bounds it.
  const WaitHold* held = nullptr;
  /// How far ahead backfill reserves nodes.
  Seconds window = kForever;
  /// By NodeId, when each busy node will likely be idle. Empty to go by NodeState::busy_until.
  std::span<const Seconds> likely_ends;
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
  /// It has fewer NVLink domains than what is free now.
  bool saves_domains = false;
  /// Under strict, its deadline is kForever, and so is `expected_at` when no end is known.
  WaitHold hold;
};

/// Like the Placer that it uses, it allocates when it is built and serves one thread at a time.
class WaitPlanner {
 public:
  /// `placer` must outlive the planner and stay where it is.
  explicit WaitPlanner(Placer& placer);

  /// `available` is what Placer::place gave for the same request and states, with the job's own
  /// ideal. When it is ideal, or the mode is now or off, the answer is Start and nothing else is
  /// read. Only eligible nodes are held. The caller applies within_idle_cap.
  void decide(const PlaceSettings& settings, const Patience& patience, const Request& request,
              std::span<const NodeState> states, const Placement& available, WaitDecision& out);

 private:
  WaitVerdict wait_for_ideal(WaitDecision& out);
  WaitVerdict wait_within_bounds(const PlaceSettings& settings, double now_short,
                                 WaitDecision& out);
  bool keep_nodes(WaitHold& hold);
  Seconds idle_at(std::size_t node) const;
  void list_times(Seconds horizon);
  void bring_forward(WaitDecision& out);
  bool place_at(Seconds time, Placement& out);

  Placer* placer_;
  std::vector<NodeState> future_;
  std::vector<Seconds> times_;
  std::vector<NodeId> required_;
  Placement trial_;

  Patience patience_;
  Request request_;
  std::span<const NodeState> states_;
  /// Only its ideal is read.
  Cost ideal_;
};

}  // namespace railyard
