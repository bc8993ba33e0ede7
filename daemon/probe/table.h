// The probe's report for people.
#pragma once

#include <string>

#include "topo/health/probe_verdict.h"

namespace railyard {

/// Nodes by rails, or a line for each port where a node has several on one rail; then the summary.
std::string probe_table(const ProbeReport& report);

/// What is not ok, with like ports on one line, the memory that was used, and a count of the
/// verdicts. `prefix` leads each line.
std::string probe_summary(const ProbeReport& report, const std::string& prefix = "");

}  // namespace railyard
