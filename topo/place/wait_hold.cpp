#include "topo/place/wait_hold.h"

#include <algorithm>

namespace railyard {

bool WaitHold::restrict(Loan loan, bool ahead, Seconds now, std::span<Access> access) const {
  const auto mark = [&](std::span<const NodeId> nodes, bool lent) {
    for (const NodeId node : nodes) {
      Access& marked = access[index_of(node)];
      marked = std::max(marked, lent ? Access::Lent : Access::Closed);
    }
    return !nodes.empty();
  };
  const bool plans =
      !ahead && holds_planned(expected_at, deadline, now) && mark(planned, loan.end <= expected_at);
  const bool keeps = holds_kept(deadline, now) && mark(kept, loan.latest_end <= deadline);
  return plans || keeps;
}

bool within_idle_cap(const PlaceSettings& settings, std::uint64_t idle, std::uint64_t total,
                     bool alone) {
  if (!settings.max_idle_percent && alone) return true;
  const double percent = settings.max_idle_percent.value_or(kUsualIdlePercent);
  return percent > 0 && 100 * static_cast<double>(idle) <= percent * static_cast<double>(total);
}

}  // namespace railyard
