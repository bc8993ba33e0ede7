#include "daemon/railyard/commands.h"

namespace railyard {

void add_node_commands(Command& /*program*/) {}

}  // namespace railyard
