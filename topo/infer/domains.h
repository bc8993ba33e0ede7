// From each node's word on its NVLink fabric to the map's domains.
#pragma once

#include "topo/infer/infer.h"

namespace railyard::inference {

/// The fault that a node's own report shows, if any.
std::optional<Finding> nvlink_finding(const std::string& node, const NvlinkReport& report);

/// Sets the map's domains and each node's NVLink health, and adds the findings. A node that cannot
/// name its domain just now, as when it is powered down, stays in that of the last map.
void assign_domains(const InferInput& input, RailMap& map);

}  // namespace railyard::inference
