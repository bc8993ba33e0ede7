#include "daemon/railyard/commands.h"

#include "daemon/railyard/views/views.h"

namespace railyard {

void add_view_commands(Command& program) {
  add_show_command(program);
  add_export_command(program);
  add_capture_command(program);
}

}  // namespace railyard
