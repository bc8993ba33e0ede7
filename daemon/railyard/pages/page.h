// Web pages that need no other file and no network.
#pragma once

#include <span>
#include <string>

#include "daemon/railyard/faults/findings.h"
#include "daemon/railyard/views/activity.h"
#include "topo/history/traffic_meter.h"

namespace railyard {

/// `findings` are the map's. The first of `jobs` is drawn over the map when the page opens.
std::string to_html(const RailMap& map, std::span<const ListedFinding> findings,
                    std::span<const MappedJob> jobs = {}, const FabricLoad& load = {});

/// Plots of what `railyard report --json` prints.
std::string report_page(std::string_view json);

}  // namespace railyard
