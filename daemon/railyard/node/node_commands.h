// The commands that run on a compute node.
#pragma once

#include "daemon/common/command.h"
#include "topo/site/this_node.h"

namespace railyard {

void add_inventory_command(Command& program);
void add_hints_command(Command& program);
void add_stand_in_command(Command& program);

}  // namespace railyard
