// What railyardd keeps besides the map: its memory, its metrics, and its part in the marks and the
// history.
#pragma once

#include <cstdint>
#include <string>

#include "topo/config/config.h"
#include "topo/model/rail_map.h"
#include "topo/store/daemon_memory.h"
#include "topo/store/marks.h"

namespace railyard {

std::string metrics_path(const Config& config);

/// An empty memory, and a line in the log, if the file is damaged. Counter readings older than
/// ErrorWindow are dropped, since all the errors since then would seem recent.
SweepHistory recall_memory(const Config& config, std::int64_t now);

/// Throws std::system_error.
void store_memory(const Config& config, const SweepHistory& memory);

/// Zero when MKeyFile is not set. Throws InputError, which never quotes the file.
std::uint64_t load_m_key(const Config& config);

/// Brings `marks` up to date, and copies SlurmUser's to StateDir, where every user can read them.
/// Throws std::exception, and `marks` are then the newest that could be read.
void follow_marks(const Config& config, Marks& marks);

/// Notes in StateDir which of the map's findings and marked ports are new and which have cleared.
/// Throws std::exception.
void keep_records(const Config& config, const RailMap& map, const Marks& marks, std::int64_t now);

/// The metrics of the map with its marks and silences, and of the jobs that ended in the last day,
/// as far as those can be read.
std::string site_metrics(const Config& config, const RailMap& map, const Marks& marks,
                         std::int64_t now);

}  // namespace railyard
