// The nodes that a waiting job holds, and the bounds on that. The plugin, replay and the views all
// go by this.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "topo/place/request.h"
#include "topo/place/settings.h"

namespace railyard {

/// What holds leave of a node to another job. A lent node may be taken now, but not waited for.
enum class Access : std::uint8_t { Open, Lent, Closed };

/// The times at which a job that starts now reaches its limit, and by which it has surely gone.
struct Loan {
  Seconds end = kForever;
  Seconds latest_end = kForever;
};

/// A hold that its job has not renewed lapses so long after its time.
inline constexpr Seconds kHoldGrace = 600;

inline bool holds_planned(Seconds expected_at, Seconds deadline, Seconds now) {
  return now < deadline && now <= expected_at + kHoldGrace;
}
inline bool holds_kept(Seconds deadline, Seconds now) { return now <= deadline + kHoldGrace; }

struct WaitHold {
  /// What the job waits for. Only a job that ends by `expected_at` may borrow them.
  std::vector<NodeId> planned;
  /// What it could start on when it last looked. Only a job that is gone by `deadline` may borrow
  /// them, which is what makes the deadline true. A strict job keeps none.
  std::vector<NodeId> kept;
  Seconds since = 0;
  Seconds expected_at = kForever;
  Seconds deadline = kForever;

  /// Marks its nodes in `access`, which is by NodeId. A job that is ahead in the queue need only
  /// stay off the kept ones. Says whether it marked any.
  bool restrict(Loan loan, bool ahead, Seconds now, std::span<Access> access) const;
};

/// What a job's wait would do to its partition.
struct Idling {
  /// All holds together would keep `idle` of the partition's `total` GPUs idle.
  std::uint64_t idle = 0;
  std::uint64_t total = 0;
  /// No other job holds any of the partition's nodes.
  bool alone = false;
  /// As in WaitDecision.
  bool saves_domains = false;
};

bool within_idle_cap(const PlaceSettings& settings, const Idling& idling);

}  // namespace railyard
