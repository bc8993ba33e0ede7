// The subcommands that run the placement engine.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "daemon/common/command.h"
#include "topo/model/rail_map.h"

namespace railyard {

void add_place_command(Command& program);
void add_replay_command(Command& program);

/// Adds --node-gpus, which leaves `target` at 0 unless it is given.
void add_node_gpus_option(Command& command, std::uint32_t& target);

/// `given` if it is not 0; else the commonest number of GPUs in the map's inventories; else 8.
std::uint32_t usual_node_gpus(const RailMap& map, std::uint32_t given);

std::vector<std::string> node_names(const RailMap& map, std::span<const NodeId> nodes);

/// Such as "0-3,6".
std::string gpu_ranges(GpuMask gpus);

}  // namespace railyard
