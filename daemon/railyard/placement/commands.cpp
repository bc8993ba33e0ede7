#include "daemon/railyard/commands.h"

namespace railyard {

void add_placement_commands(Command& /*program*/) {}

}  // namespace railyard
