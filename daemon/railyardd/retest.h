// Closes the probe's loop. A job's probe can only ask for a retest; railyardd runs the retest
// itself, as root or SlurmUser, and only that result reaches the map.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "topo/config/config.h"
#include "topo/health/probe_verdict.h"
#include "topo/model/rail_map.h"
#include "topo/slurm/client.h"

namespace railyard {

// The drains that railyardd sets and lifts. Slurm has no conditional update, so each change follows
// directly on a fresh look at the node. Each function throws when Slurm does not answer.

inline bool may_drain(const Config& config) {
  return config.mode == Mode::On && config.probe.retest && config.probe.max_drained > 0;
}

/// Its reason is one that drain_for_port() gave, word for word, and nobody has since failed the
/// node or asked for a reboot, which would rely on the drain.
bool has_own_drain(const SlurmNode& node);

/// Does nothing, and gives false, unless the node is in service.
bool drain_for_port(const std::string& node, std::string_view rail, Verdict verdict);

/// Does nothing, and gives false, unless the node has_own_drain().
bool lift_own_drain(const std::string& node);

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
