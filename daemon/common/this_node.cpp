#include "daemon/common/this_node.h"

#include <unistd.h>

#include <cstdlib>

#include "topo/base/file.h"
#include "topo/base/process.h"
#include "topo/hints/node_ports.h"
#include "topo/slurm/gres_conf.h"
#include "topo/slurm/task_devices.h"
#include "topo/source/lldp/lldpd.h"
#include "topo/source/node/node_inventory.h"

namespace railyard {
namespace {

/// A configless slurmd keeps its copies of the files in a folder of its own.
std::string node_slurm_conf() {
  const std::string path = default_slurm_conf();
  const bool configless = access(path.c_str(), F_OK) != 0 && std::getenv("SLURM_CONF") == nullptr;
  return configless ? "/run/slurm/conf/slurm.conf" : path;
}

}  // namespace

ThisNode this_node(const std::optional<std::string>& name, const std::optional<std::string>& root) {
  ThisNode node{load_config(config_path_beside(default_slurm_conf())),
                name.value_or(own_node_name())};
  node.root = root.value_or(for_node(node.config.hints.node_root, node.name));
  const char* hwloc_root = std::getenv("HWLOC_FSROOT");
  if (!root && node.root == "/" && hwloc_root != nullptr) node.root = hwloc_root;
  node.slurm_conf = node_slurm_conf();
  return node;
}

PciTree load_topology_xml(const std::string& path) {
  return parse_topology_xml(read_typed_file(path), file_label(path));
}

Inventory take_inventory(const ThisNode& node, std::optional<PciTree> vendor) {
  const std::string& configured = node.config.hints.nccl_topology_file;
  if (!vendor && !configured.empty()) vendor = load_topology_xml(for_node(configured, node.name));
  Inventory inventory = read_inventory(node.root, vendor);
  inventory.node = node.name;
  order_as_slurm(inventory, read_gpu_layout(node.name, node.root, node.slurm_conf).devices);
  return inventory;
}

void add_lldp_neighbors(const ThisNode& node, Inventory& inventory) {
  const std::string& socket = node.config.hints.lldp_socket;
  if (node.root == "/" || !socket.empty()) ask_lldpd(inventory, for_node(socket, node.name));
}

std::vector<Finding> local_rail_findings(const Inventory& inventory, const HintSettings& settings) {
  const PairingOverride* line = override_for(settings.local_rails, inventory.node);
  if (line == nullptr) return {};
  const NodePorts ports = find_listed_ports(*line, inventory.hcas);
  std::vector<Finding> findings;
  const auto add = [&](FindingKind kind, const std::string& cause) {
    findings.push_back({.kind = kind,
                        .message = "LocalRails does not hold for " + inventory.node + ": " + cause +
                                   "; check the HCA and its cable, or correct the line",
                        .node = inventory.node});
  };
  if (ports.names.empty()) add(FindingKind::MissingRail, ports.fault);
  for (const std::string& port : ports.inactive) {
    add(FindingKind::InactiveRail, port + " is not active");
  }
  return findings;
}

}  // namespace railyard
