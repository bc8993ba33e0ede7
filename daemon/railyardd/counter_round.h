// Reads the error counters at both ends of the map's cables, in a round that may span many sweeps.
#pragma once

#include <chrono>
#include <cstdint>

#include "daemon/railyardd/records.h"
#include "topo/config/config.h"
#include "topo/model/rail_map.h"
#include "topo/source/ib/scan.h"
#include "topo/store/daemon_memory.h"

namespace railyard {

/// Goes on from memory.next_counter for at most `budget` and one round, and records the readings in
/// memory.cables. Returns how many ports answered.
std::size_t continue_counter_round(const Scan& scan, const RailMap& map, SweepHistory& memory,
                                   const DaemonSettings& settings, std::chrono::milliseconds budget,
                                   TroubleLog& log);

}  // namespace railyard
