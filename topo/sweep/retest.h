// Closes the probe's loop. A job's probe can only ask for a retest; railyardd runs the retest
// itself, as root or SlurmUser, and only that result reaches the map.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "topo/config/config.h"
#include "topo/model/rail_map.h"

namespace railyard {

/// One cycle: reads requests from Slurm's jobs, probes the nodes that are due, drains or resumes
/// nodes where the site allows it, and stores the results in StateDir. `map` is the scan's own,
/// without overlay_retests. `now` is in seconds since the epoch.
///
/// Call it only while Slurm answers and steps may be started.
/// With nothing due it costs one squeue; otherwise it blocks for about ProbeDeadline at most, plus
/// Slurm's commands. It throws only Stopped: trouble is among the returned lines, which are for the
/// log.
std::vector<std::string> run_retests(const Config& config, const RailMap& map, std::int64_t now);

/// Worsens the health of each port that the stored results call bad, and adds its finding. It never
/// improves a port, so apply it to a fresh copy of the scan's map before each publication. Needs no
/// Slurm. Unreadable results count as none, and run_retests reports them.
void overlay_retests(const Config& config, RailMap& map);

}  // namespace railyard
