// The compute node that a command runs on.
#pragma once

#include <optional>
#include <string>

#include "topo/config/config.h"
#include "topo/source/node/node_inventory.h"

namespace railyard {

struct ThisNode {
  Config config;
  /// Slurm's name for it.
  std::string name;
  /// The folder that holds its sys/ and proc/.
  std::string root;
  /// The path of the slurm.conf that its slurmd reads.
  std::string slurm_conf;
};

/// The name defaults to $SLURMD_NODENAME, then to the short host name. The root defaults to
/// NodeRoot, then to $HWLOC_FSROOT. Throws InputError for a bad railyard.conf.
ThisNode this_node(const std::optional<std::string>& name, const std::optional<std::string>& root);

/// The node's inventory, with GPUs in the order that the site's gres.conf gives them. `vendor`
/// defaults to the site's NcclTopologyFile. Throws InputError.
Inventory take_inventory(const ThisNode& node, std::optional<PciTree> vendor = {});

}  // namespace railyard
