// A map in other programs' formats. Text from the fabric is escaped or replaced as each needs.
#pragma once

#include <string>

#include "topo/model/rail_map.h"

namespace railyard {

/// A Graphviz graph of the groups and the switches.
std::string to_dot(const RailMap& map);

/// Gauges in Prometheus's text format, all named railyard_*. More families may be appended.
std::string to_prometheus(const RailMap& map);

}  // namespace railyard
