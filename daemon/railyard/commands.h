// The subcommands of railyard, by the folder that holds them.
#pragma once

#include "daemon/common/command.h"

namespace railyard {

/// discover, check, diff, generate
void add_fabric_commands(Command& program);
/// show, export, capture
void add_view_commands(Command& program);
/// place, replay
void add_placement_commands(Command& program);
/// inventory, hints
void add_node_commands(Command& program);
/// setup, doctor, explain
void add_site_commands(Command& program);

}  // namespace railyard
