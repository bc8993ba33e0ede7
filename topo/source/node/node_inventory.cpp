#include "topo/source/node/node_inventory.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/source/node/data_direct.h"
#include "topo/source/node/gpu_direct.h"
#include "topo/source/node/hwloc_tree.h"
#include "topo/source/node/nccl_topology.h"
#include "topo/source/node/sysfs.h"

namespace railyard {

PciTree parse_topology_xml(std::string_view text, const std::string& origin) {
  const XmlElement root = parse_xml(text, origin);
  if (root.name == "topology") return read_hwloc_xml(root);
  if (root.name == "system") return read_nccl_topology(root);
  throw InputError(fmt::format("{}: <{}> starts neither hwloc XML nor an NCCL topology file",
                               root.place, printable(root.name)));
}

Inventory described_inventory(const PciTree& tree) {
  return build_inventory(tree, listed_hcas(tree));
}

Inventory read_inventory(const std::string& root, const std::optional<PciTree>& vendor) {
  const std::string sys = (root == "/" ? "" : root) + "/sys";
  if (access((sys + "/.").c_str(), R_OK) != 0) {
    throw InputError(fmt::format("{}: {}", sys, std::strerror(errno)));
  }
  PciTree tree = vendor.value_or(PciTree{});
  if (!vendor || access((sys + "/devices/system/cpu").c_str(), F_OK) == 0) {
    tree = read_hwloc_machine(root);
    if (vendor) overlay_positions(tree, *vendor);
  }
  std::vector<Hca> hcas = read_hcas(root);
  find_data_direct(root, tree, hcas);
  Inventory inventory = build_inventory(tree, std::move(hcas));
  for (Gpu& gpu : inventory.gpus) read_gpu_details(root, gpu);
  for (Hca& hca : inventory.hcas) read_hca_details(root, hca);
  read_gpu_direct(root, inventory);
  return inventory;
}

}  // namespace railyard
