#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>

#include "daemon/railyard/node/node_commands.h"
#include "topo/format/file.h"
#include "topo/format/gres_conf.h"
#include "topo/source/node_inventory.h"

namespace railyard {
namespace {

std::string own_node_name() {
  const char* from_slurm = std::getenv("SLURMD_NODENAME");
  if (from_slurm != nullptr && *from_slurm != '\0') return from_slurm;
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), host.size() - 1);
  const std::string name = host.data();
  return name.substr(0, name.find('.'));
}

/// A configless slurmd keeps its copy of gres.conf in a folder of its own.
std::optional<std::string> find_gres_conf() {
  const std::string slurm_conf = default_slurm_conf();
  const bool configless =
      access(slurm_conf.c_str(), F_OK) != 0 && std::getenv("SLURM_CONF") == nullptr;
  const std::string path =
      configless ? "/run/slurm/conf/gres.conf" : SlurmConf{slurm_conf}.resolve("gres.conf");
  return access(path.c_str(), F_OK) == 0 ? std::optional(path) : std::nullopt;
}

}  // namespace

ThisNode this_node(const std::optional<std::string>& name, const std::optional<std::string>& root) {
  ThisNode node{load_config(config_path_beside(default_slurm_conf())),
                name.value_or(own_node_name())};
  node.root = root.value_or(for_node(node.config.hints.node_root, node.name));
  const char* hwloc_root = std::getenv("HWLOC_FSROOT");
  if (!root && node.root == "/" && hwloc_root != nullptr) node.root = hwloc_root;
  return node;
}

PciTree load_topology_xml(const std::string& path) {
  return parse_topology_xml(read_text_file(path), file_label(path));
}

Inventory take_inventory(const ThisNode& node, std::optional<PciTree> vendor) {
  const std::string& configured = node.config.hints.nccl_topology_file;
  if (!vendor && !configured.empty()) vendor = load_topology_xml(for_node(configured, node.name));
  Inventory inventory = read_inventory(node.root, vendor);
  inventory.node = node.name;
  if (const auto gres_conf = find_gres_conf())
    order_as_slurm(inventory, read_slurm_conf(*gres_conf));
  return inventory;
}

}  // namespace railyard
