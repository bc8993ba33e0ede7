// Tells rising error counters from old errors. The counters belong to the site: nobody here resets
// them, and anybody else may.
#pragma once

#include <cstdint>

#include "topo/health/cable_history.h"
#include "topo/health/link_settings.h"
#include "topo/model/rail_map.h"

namespace railyard {

/// Where PortCounters' fields stop counting.
inline constexpr ErrorCounts kSaturatedCounts{0xffff, 0xff, 0xff, 0xffff, 0xffff, 0xf, 0xf};

/// The first reading is only a baseline. A value below the last one means a reset, and counts from
/// zero. A counter that reaches its limit stays rising for a window after it last did so. One
/// that rises to its maximum stays so until it is reset.
void record_reading(CounterTrend& trend, const CounterReading& reading, std::int64_t now,
                    const ErrorSettings& settings);

/// Forgets the rises that have left the window.
void expire_rises(CableHistories& histories, std::int64_t now, const ErrorSettings& settings);

/// Gives each working cable with a rising counter, at either end, one link_errors finding, and a
/// node's healthy port on it Health::Errors. A counter that is saturated but was not seen rising
/// gives saturated_counter, and rising discards give transmit_discards; both leave the health
/// alone.
void report_counters(RailMap& map, const CableHistories& histories, std::int64_t now,
                     const ErrorSettings& settings);

}  // namespace railyard
