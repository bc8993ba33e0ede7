// The files of StateDir that only railyardd reads.
#pragma once

#include <cstdint>
#include <string>

#include "topo/config/config.h"
#include "topo/store/daemon_memory.h"

namespace railyard {

std::string metrics_path(const Config& config);

/// An empty memory, and a line in the log, if the file is damaged. Counter readings older than
/// ErrorWindow are dropped, since all the errors since then would seem recent.
SweepHistory recall_memory(const Config& config, std::int64_t now);

/// Throws std::system_error.
void store_memory(const Config& config, const SweepHistory& memory);

/// Zero when MKeyFile is not set. Throws InputError, which never quotes the file.
std::uint64_t load_m_key(const Config& config);

}  // namespace railyard
