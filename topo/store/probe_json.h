// What `railyard-probe --json` prints.
#pragma once

#include <string>
#include <string_view>

#include "topo/health/probe_report.h"

namespace railyard {

std::string probe_report_json(const ProbeReport& report);

/// Throws InputError that names `origin`, also for a newer version.
ProbeReport parse_probe_report(std::string_view text, const std::string& origin);

}  // namespace railyard
