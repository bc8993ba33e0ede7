#include "daemon/common/this_node.h"

#include <unistd.h>

#include <cstdlib>

#include "topo/base/process.h"
#include "topo/slurm/node_devices.h"

namespace railyard {

ThisNode this_node(const std::optional<std::string>& name, const std::optional<std::string>& root) {
  ThisNode node{load_site_config(), name.value_or(own_node_name())};
  node.root = root.value_or(for_node(node.config.hints.node_root, node.name));
  const char* hwloc_root = std::getenv("HWLOC_FSROOT");
  if (!root && node.root == "/" && hwloc_root != nullptr) node.root = hwloc_root;
  node.slurm_conf = default_slurm_conf();
  // A configless slurmd keeps its copies of the files in a folder of its own.
  if (access(node.slurm_conf.c_str(), F_OK) != 0 && std::getenv("SLURM_CONF") == nullptr) {
    node.slurm_conf = "/run/slurm/conf/slurm.conf";
  }
  return node;
}

Inventory take_inventory(const ThisNode& node, std::optional<PciTree> vendor) {
  const std::string& configured = node.config.hints.nccl_topology_file;
  if (!vendor && !configured.empty()) vendor = load_topology_xml(for_node(configured, node.name));
  Inventory inventory = read_inventory(node.root, vendor);
  inventory.node = node.name;
  order_as_slurm(inventory, read_gpu_layout(node.name, node.root, node.slurm_conf).devices);
  return inventory;
}

}  // namespace railyard
