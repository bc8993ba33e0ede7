// A switch that fails to answer makes all behind it vanish from a scan, and the scan still
// succeeds. A great loss is therefore believed only once further scans have shown it too.
#pragma once

#include <cstdint>
#include <unordered_set>

#include "topo/health/cable_history.h"
#include "topo/model/cabling.h"
#include "topo/model/rail_map.h"

namespace railyard {

/// Of the map's working cables to nodes and its cables between switches, the percentage that
/// `fabric` has lost. The cables of the `excused` switches do not count.
double lost_percent(const RailMap& map, const Cabling& fabric,
                    const std::unordered_set<Guid>& excused = {});

struct HeldScans {
  /// How many in a row have shown about the same loss.
  std::uint32_t count = 0;
  /// The first one's loss, in percent.
  double lost = 0;
  bool operator==(const HeldScans&) const = default;
};

/// Whether to believe a scan that has lost so many percent. Updates `held`.
bool accept_scan(HeldScans& held, double lost, const HoldBackSettings& settings);

}  // namespace railyard
