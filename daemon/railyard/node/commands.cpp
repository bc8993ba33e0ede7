#include "daemon/railyard/commands.h"

#include "daemon/railyard/node/node_commands.h"

namespace railyard {

void add_node_commands(Command& program) {
  add_inventory_command(program);
  add_hints_command(program);
  add_stand_in_command(program);
}

}  // namespace railyard
