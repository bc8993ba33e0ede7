// A link that comes and goes is held down, so that the map and the jobs do not follow it.
#pragma once

#include <cstdint>
#include <unordered_set>

#include "topo/health/cable_history.h"
#include "topo/health/link_settings.h"
#include "topo/model/rail_map.h"

namespace railyard {

/// Notes which cables are up. One that reaches the limit of losses is damped until a whole window
/// has passed without another. Cables of the `unseen` switches stay as they were.
void record_scan(CableHistories& histories, const Cabling& fabric, std::int64_t now,
                 const FlapSettings& settings, const std::unordered_set<Guid>& unseen = {});

/// Takes the damped cables out, as if they had been pulled.
void remove_damped_cables(Cabling& fabric, const CableHistories& histories, std::int64_t now);

/// For a map inferred without the damped cables: replaces the findings that call them missing by
/// flapping_link. Cables of one node or switch that went down together give one finding.
void report_damped_cables(RailMap& map, const CableHistories& histories, std::int64_t now);

}  // namespace railyard
