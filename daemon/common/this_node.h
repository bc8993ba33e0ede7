// The compute node that a command runs on.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "topo/config/config.h"
#include "topo/model/finding.h"
#include "topo/source/node/pci_tree.h"

namespace railyard {

/// The node that a command is about.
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

/// An hwloc or NCCL topology file. Throws InputError.
PciTree load_topology_xml(const std::string& path);

/// The node's inventory, with GPUs in the order that the site's gres.conf gives them. `vendor`
/// defaults to the site's NcclTopologyFile. Throws InputError.
Inventory take_inventory(const ThisNode& node, std::optional<PciTree> vendor = {});

/// Asks the node's lldpd. A copy of a node's files has none, unless LldpSocket names one.
void add_lldp_neighbors(const ThisNode& node, Inventory& inventory);

/// The ports that the node's LocalRails line lists, and that are missing or down.
std::vector<Finding> local_rail_findings(const Inventory& inventory, const HintSettings& settings);

}  // namespace railyard
