// The plan tells what the map knew when the job started. Where a node's own hardware says
// otherwise, the node is believed.
#pragma once

#include "topo/hints/dead_rails.h"
#include "topo/hints/hints.h"
#include "topo/hints/node_ports.h"

namespace railyard {

/// Puts NodePorts::relinked among the job's ports, and gives their rails. A rail that the step's
/// other nodes drop stays out, since they cannot be told. `alone` says that there are none.
RailMask take_back_ports(bool alone, RailMask lacking, DeadRails& dead, NodePorts& ports);

/// Gives each GPU that is planned on a port elsewhere the ports of its own PCIe switch, if that has
/// enough of them. With `any_rail` they may replace some of the job's ports. Returns whether they
/// did.
bool pair_by_switches(const HintRequest& request, bool any_rail, NodePorts& ports);

}  // namespace railyard
