#include <fmt/core.h>

#include <algorithm>
#include <memory>

#include "daemon/common/this_node.h"
#include "daemon/railyard/commands.h"
#include "daemon/railyard/node/node_views.h"
#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/infer/domains.h"
#include "topo/slurm/gres_conf.h"
#include "topo/source/lldp/lldpd.h"
#include "topo/source/node/nccl_topology.h"
#include "topo/source/node/node_inventory.h"
#include "topo/source/node/nvidia_smi.h"
#include "topo/store/inventory_json.h"

namespace railyard {
namespace {

struct InventoryOptions {
  std::optional<std::string> saved_xml;
  std::optional<std::string> nccl_topology;
  std::optional<std::string> nvidia_smi;
  std::optional<std::string> node;
  std::optional<std::string> root;
  std::optional<std::string> lldp;
  bool json = false;
  bool gres_conf = false;
  bool check = false;
};

/// A saved machine is not this one, so it has no name unless it is given one.
Inventory saved_inventory(const PciTree& tree, const InventoryOptions& options) {
  Inventory inventory = described_inventory(tree);
  inventory.node = options.node.value_or("");
  return inventory;
}

/// By its GPUs or, if it lists none, by its adapters.
bool describes(const PciTree& tree, const Inventory& inventory) {
  const bool has_gpus = std::ranges::any_of(
      tree.devices, [](const PciDevice& device) { return gpu_vendor(device).has_value(); });
  return std::ranges::any_of(tree.devices, [&](const PciDevice& device) {
    return std::ranges::count(inventory.gpus, device.bus_id, &Gpu::bus_id) > 0 ||
           (!has_gpus && std::ranges::count(inventory.hcas, device.bus_id, &Hca::bus_id) > 0);
  });
}

/// The inventory, and whether it is of the running machine.
std::pair<Inventory, bool> chosen_inventory(const InventoryOptions& options, const ThisNode& node) {
  std::optional<PciTree> vendor;
  if (options.nccl_topology) vendor = load_topology_xml(*options.nccl_topology);
  if (options.saved_xml) {
    PciTree tree = load_topology_xml(*options.saved_xml);
    if (vendor) overlay_positions(tree, *vendor);
    return {saved_inventory(tree, options), false};
  }
  Inventory inventory = take_inventory(node, vendor);
  if (vendor && !describes(*vendor, inventory)) {
    fmt::print(stderr, "This machine has none of the file's GPUs, so the file alone is shown.\n");
    return {saved_inventory(*vendor, options), false};
  }
  if (options.lldp) {
    add_neighbors(inventory, parse_lldp_table(read_text_file(*options.lldp, kMaxLldpTableBytes),
                                              file_label(*options.lldp), inventory.node));
  } else {
    add_lldp_neighbors(node, inventory);
  }
  return {std::move(inventory), true};
}

ExitStatus run_inventory(const InventoryOptions& options) {
  if (options.json && options.gres_conf) throw InputError("give --json or --gres-conf, not both");
  if (options.saved_xml && options.root) throw InputError("give --hwloc-xml or --root, not both");
  const ThisNode node = this_node(options.node, options.root);
  const std::vector<std::string>& errors = node.config.errors;
  for (const std::string& error : errors) fmt::print(stderr, "railyard: {}\n", error);
  auto [inventory, is_live] = chosen_inventory(options, node);
  if (options.nvidia_smi) {
    inventory.nvlink = load_nvidia_smi(*options.nvidia_smi);
  } else if (is_live && !options.gres_conf) {
    inventory.nvlink = ask_nvidia_smi(node.root, inventory);
  }
  if (inventory.nvlink.state == NvlinkState::Unknown && !inventory.nvlink.detail.empty()) {
    fmt::print(stderr, "railyard: no NVLink domain is known: {}\n", inventory.nvlink.detail);
  }
  const InferSettings& settings = node.config.infer;
  const std::vector<PortRef> compute = likely_compute_ports(inventory, settings);
  Pairing pairing = pair_gpus(inventory, compute, settings.pairing_overrides);
  std::vector<Finding> listed;
  if (is_live) listed = local_rail_findings(inventory, node.config.hints);
  if (auto finding = inference::nvlink_finding(inventory.node, inventory.nvlink)) {
    listed.push_back(std::move(*finding));
  }
  pairing.findings.insert(pairing.findings.end(), listed.begin(), listed.end());
  if (options.json) {
    fmt::print("{}", inventory_to_json(inventory, settings, listed));
  } else if (options.gres_conf) {
    fmt::print("{}", to_gres_conf(inventory, !is_live));
  } else {
    fmt::print("{}", inventory_table(inventory, compute, pairing));
  }
  // railyardd collects the JSON, and would lose the node's inventory to a failure.
  if (!errors.empty() && (options.check || !options.json)) return ExitStatus::BadInput;
  return options.check && !pairing.findings.empty() ? ExitStatus::Findings : ExitStatus::Fine;
}

}  // namespace

void add_inventory_command(Command& program) {
  const auto options = std::make_shared<InventoryOptions>();
  Command command =
      program.subcommand("inventory", "Show this node's GPUs and HCAs, and which serves which");
  command
      .option("--hwloc-xml", options->saved_xml, "Read a machine that lstopo saved, not this one")
      .value_name("FILE");
  command
      .option("--nccl-topology", options->nccl_topology,
              "A vendor's NCCL topology file, on a VM that hides its PCIe tree")
      .value_name("FILE");
  command
      .option("--nvidia-smi", options->nvidia_smi,
              "Saved output of nvidia-smi -q -x, for the NVLink domain")
      .value_name("FILE");
  command.option("--node", options->node, "Slurm's name for the node").value_name("NAME");
  command.option("--root", options->root, "The folder that holds sys/ and proc/").value_name("DIR");
  command.option("--lldp", options->lldp, "The node's saved LLDP table, in place of asking lldpd")
      .value_name("FILE");
  command.flag("--json", options->json, "Print JSON, which discover --inventory reads");
  command.flag("--gres-conf", options->gres_conf, "Print gres.conf lines with core affinity");
  command.flag("--check", options->check, "Exit with status 1 if there are findings");
  command.action([options] { return run_inventory(*options); });
}

}  // namespace railyard
