// The subcommands that run the placement engine, and those for waiting jobs.
#pragma once

#include <cstdint>

#include "daemon/common/command.h"

namespace railyard {

void add_place_command(Command& program);
void add_replay_command(Command& program);
/// `waiting` and `start`.
void add_waiting_commands(Command& program);

/// Adds --node-gpus, which leaves `target` at 0 unless it is given.
void add_node_gpus_option(Command& command, std::uint32_t& target);

}  // namespace railyard
