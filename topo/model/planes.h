// A NIC may spread one RDMA port over its planes, or show a port for each. Jobs and the probe must
// use each such port, and pair it only with those of its plane.
#pragma once

#include <string>

#include "topo/model/rail_map.h"

namespace railyard {

/// The first plane of a rail has one, and so has any other that is a port apart from that.
bool has_own_rdma_port(const Node& node, const RailPort& port);

/// Its rail's name, but such as "rail0.1" for a further plane with its own port.
std::string plane_name(const RailMap& map, const Node& node, const RailPort& port);

}  // namespace railyard
