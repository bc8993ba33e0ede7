#include "daemon/railyard/commands.h"

namespace railyard {

void add_site_commands(Command& /*program*/) {}

}  // namespace railyard
