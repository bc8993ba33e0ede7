#include "daemon/railyard/commands.h"

namespace railyard {

void add_fabric_commands(Command& /*program*/) {}

}  // namespace railyard
