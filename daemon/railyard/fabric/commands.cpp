#include "daemon/railyard/fabric/commands.h"

#include "daemon/railyard/commands.h"

namespace railyard {

void add_fabric_commands(Command& program) {
  add_discover_command(program);
  add_check_command(program);
  add_diff_command(program);
  add_generate_command(program);
}

}  // namespace railyard
