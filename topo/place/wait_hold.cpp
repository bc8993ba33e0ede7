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

bool within_idle_cap(const PlaceSettings& settings, const Idling& idling) {
  if (!settings.max_idle_percent && idling.alone) return true;
  const double percent = settings.max_idle_percent.value_or(
      idling.saves_domains ? kUsualIdlePercentForDomains : kUsualIdlePercent);
  return percent > 0 &&
         100 * static_cast<double>(idling.idle) <= percent * static_cast<double>(idling.total);
}

}  // namespace railyard
