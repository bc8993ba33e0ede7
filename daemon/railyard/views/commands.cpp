#include "daemon/railyard/commands.h"

namespace railyard {

void add_view_commands(Command& /*program*/) {}

}  // namespace railyard
