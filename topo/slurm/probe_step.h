// Runs railyard-probe through srun, and reads what the tasks of a step print.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "topo/health/probe_verdict.h"

namespace railyard {

/// The JSON object that each task printed last, by task id, given the output of `srun --label`.
/// What a site's TaskProlog or SrunProlog prints is left out.
std::map<std::uint32_t, std::string> json_by_task(std::string_view labeled_output);

/// `srun` is srun with the options that choose the nodes; `probe` is railyard-probe with any
/// options of its own. Ends soon after the deadline. A failed launch becomes the report's
/// `problem`.
ProbeReport run_probe_step(std::vector<std::string> srun, std::vector<std::string> probe,
                           double deadline_seconds, const SlowRule& slow);

}  // namespace railyard
