// railyardd's part in the marks and the history.
#pragma once

#include <cstdint>
#include <string>

#include "topo/config/config.h"
#include "topo/model/rail_map.h"

namespace railyard {

/// Notes in StateDir which of the map's findings and marked ports are new and which have cleared.
/// It also copies SlurmUser's marks there, where every user can read them. Throws std::exception.
void keep_records(const Config& config, const RailMap& map, std::int64_t now);

/// The metrics of the map with its marks and silences, and of the jobs that ended in the last day.
/// Whatever of those cannot be read is left out.
std::string site_metrics(const Config& config, const RailMap& map, std::int64_t now);

}  // namespace railyard
