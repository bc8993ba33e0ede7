#include "daemon/railyard/commands.h"

#include "daemon/railyard/placement/placement.h"
#include "topo/base/size_limits.h"

namespace railyard {

void add_placement_commands(Command& program) {
  add_place_command(program);
  add_replay_command(program);
  add_waiting_commands(program);
}

void add_node_gpus_option(Command& command, std::uint32_t& target) {
  command.option("--node-gpus", target, "GPUs in each node (default: as the inventories say, or 8)")
      .range(1, kMaxGpusPerNode);
}

}  // namespace railyard
