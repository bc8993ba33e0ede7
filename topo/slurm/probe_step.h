// Runs railyard-probe through srun, for a job and for railyardd alike.
#pragma once

#include <string>
#include <vector>

#include "topo/health/probe_report.h"

namespace railyard {

/// `srun` is srun with the options that choose the nodes; `probe` is railyard-probe with any
/// options of its own. Ends soon after the deadline. A failed launch becomes the report's
/// `problem`.
ProbeReport run_probe_step(std::vector<std::string> srun, std::vector<std::string> probe,
                           double deadline_seconds, const SlowRule& slow);

}  // namespace railyard
