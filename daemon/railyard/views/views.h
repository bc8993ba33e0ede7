// The commands that present a map or a fabric.
#pragma once

#include "daemon/common/command.h"

namespace railyard {

void add_show_command(Command& program);
void add_export_command(Command& program);
void add_capture_command(Command& program);

}  // namespace railyard
