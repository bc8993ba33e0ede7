// This node's own LLDP neighbors.
#pragma once

#include <string>

#include "topo/model/inventory.h"
#include "topo/source/lldp/table.h"

namespace railyard {

/// Gives each of the inventory's Ethernet links the neighbor that `table` has on it.
void add_neighbors(Inventory& inventory, const LldpTable& table);

/// The same from the running lldpd, whose socket is the usual one if `socket` is empty. A node with
/// no RoCE link asks nothing. A failure is noted in the inventory's lldp_problem.
void ask_lldpd(Inventory& inventory, const std::string& socket);

}  // namespace railyard
