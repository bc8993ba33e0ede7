// `railyard inventory`, and `railyard stand-in`, which turns inventories back into nodes.
#include <fmt/core.h>

#include <algorithm>

#include "daemon/common/this_node.h"
#include "daemon/railyard/commands.h"
#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/strings.h"
#include "topo/hints/node_ports.h"
#include "topo/infer/affinity.h"
#include "topo/json/view.h"
#include "topo/sim/stand_in.h"
#include "topo/slurm/node_devices.h"
#include "topo/source/lldp/table.h"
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

// The tables. JSON is the stored form, which topo/store/inventory_json.h writes.

std::string rate_text(double gbps) { return gbps > 0 ? fmt::format("{}Gb/s", gbps) : ""; }

Sentence pcie_text(const PcieLink& link) {
  return {link.lanes == 0 ? "" : fmt::format("{}GT/s x{}", link.gigatransfers, link.lanes)};
}

/// The matrix of distances, with each GPU's pairing.
void show_gpus(View& view, const Inventory& inventory, std::span<const PortRef> compute,
               const Pairing& pairing) {
  if (inventory.gpus.empty()) return view.say("No GPU.");
  view.table(inventory.gpus, [&](View& row, const Gpu& gpu) {
    const std::size_t index = &gpu - inventory.gpus.data();
    row.cell("GPU", fmt::format("GPU{}", index));
    row.cell("BUS_ID", gpu.bus_id);
    for (std::size_t i = 0; i < inventory.hcas.size(); ++i)
      row.cell(inventory.hcas[i].name, std::string(to_string(gpu.distances[i])));
    Sentence paired;
    if (const auto position = pairing.ports[index]) {
      const PortRef port = compute[*position];
      paired.words = port_name(inventory.hcas[port.hca], port_at(inventory, port));
      if ((pairing.guessed >> index & 1) != 0) paired.words += " ?";
    }
    row.cell("PAIRED", paired);
    row.cell("NUMA", gpu.attachment.numa_node);
    row.cell("CORES", gpu.attachment.cores);
    row.cell("PCIE", pcie_text(gpu.attachment.link));
  });
  if (inventory.hcas.empty()) return;
  for (const char* line :
       {"", "PIX   one PCIe switch", "PXB   several PCIe switches", "PHB   one PCIe host bridge",
        "NODE  one NUMA node", "SYS   the link between NUMA nodes"}) {
    view.say("{}", line);
  }
  if (pairing.guessed != 0)
    view.say("?     this pairing is a guess; GpuHcas in railyard.conf can set it");
}

void show_ports(View& view, const Inventory& inventory) {
  view.say("");
  if (inventory.hcas.empty()) return view.say("No HCA.");
  std::vector<std::pair<const Hca&, const HcaPort&>> ports;
  for (const Hca& hca : inventory.hcas) {
    for (const HcaPort& port : hca.ports) ports.emplace_back(hca, port);
  }
  view.table(ports, [](View& row, const auto& each) {
    const auto& [hca, port] = each;
    row.cell("HCA", hca.name);
    row.cell("PORT", port.number);
    row.cell("BUS_ID", hca.bus_id);
    row.cell("GUID", only_if(port.guid != Guid{}, port.guid));
    row.cell("LINK_LAYER", std::string(to_string(port.link_layer)));
    row.cell("STATE", std::string(state_word(port.state)));
    row.cell("RATE", rate_text(port.gbps));
    row.cell("NUMA", hca.attachment.numa_node);
    row.cell("PCIE", pcie_text(hca.attachment.link));
  });
  if (!has_ethernet_links(inventory)) return;
  view.say("");
  view.table(roce_cables(inventory), [](View& row, const RoceCable& cable) {
    const LldpNeighbor far = cable.link->neighbor.value_or(LldpNeighbor{});
    row.cell("HCA", port_name(*cable.hca, *cable.port));
    row.cell("INTERFACE", cable.link->netdev);
    row.cell("LINK", cable.link->up ? "up" : "down");
    row.cell("RATE", rate_text(cable.link->gbps));
    row.cell("NEIGHBOR", Sentence{far.name.empty() ? far.chassis : far.name});
    row.cell("ITS_PORT", Sentence{far.port});
  });
}

void show_remarks(View& view, const Inventory& inventory, std::span<const Finding> findings) {
  const auto remark = [&view](const std::string& text) {
    view.say("");
    view.say("{}", text);
  };
  if (!inventory.lldp_problem.empty())
    remark("The neighbors are unknown: " + inventory.lldp_problem + ".");
  if (!inventory.gpus.empty() && !inventory.hcas.empty() &&
      !inventory.gpu_direct.acs_readable.value_or(true)) {
    remark("The PCIe switches' ACS settings could not be read; run this as root to check them.");
  }
  const NvlinkReport& nvlink = inventory.nvlink;
  if (!nvlink.domain.empty())
    remark(fmt::format("NVLink domain: {}, {}", nvlink.domain, to_string(nvlink.state)));
  for (const Finding& finding : findings) remark(to_string(finding.kind) + ": " + finding.message);
}

// The command.

/// The ports that the node's LocalRails line lists, and that are missing or down.
std::vector<Finding> local_rail_findings(const Inventory& inventory, const HintSettings& settings) {
  const PairingOverride* line = override_for(settings.local_rails, inventory.node);
  if (line == nullptr) return {};
  const HintRequest request{.hcas = inventory.hcas};
  const StepPorts ports = find_listed_ports(*line, request);
  std::vector<Finding> findings;
  const auto add = [&](FindingKind kind, const std::string& cause) {
    findings.push_back({.kind = kind,
                        .message = "LocalRails does not hold for " + inventory.node + ": " + cause +
                                   "; check the HCA and its cable, or correct the line",
                        .node = inventory.node});
  };
  if (ports.own.empty()) add(FindingKind::MissingRail, ports.fault);
  for (const NodePort& port : ports.inactive()) {
    add(FindingKind::InactiveRail, port.name + " is not active");
  }
  return findings;
}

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
  } else if (const std::string& socket = node.config.hints.lldp_socket;
             node.root == "/" || !socket.empty()) {
    // A copy of a node's files has no lldpd, unless LldpSocket names one.
    ask_lldpd(inventory, for_node(socket, node.name));
  }
  return {std::move(inventory), true};
}

ExitStatus run_inventory(const InventoryOptions& options) {
  if (options.json && options.gres_conf) throw InputError("give --json or --gres-conf, not both");
  if (options.saved_xml && options.root) throw InputError("give --hwloc-xml or --root, not both");
  const ThisNode node = this_node(options.node, options.root);
  const std::vector<std::string>& errors = node.config.errors;
  std::ranges::for_each(errors, print_warning);
  auto [inventory, is_live] = chosen_inventory(options, node);
  if (options.nvidia_smi) {
    inventory.nvlink = load_nvidia_smi(*options.nvidia_smi);
  } else if (is_live && !options.gres_conf) {
    inventory.nvlink = ask_nvidia_smi(node.root, inventory);
  }
  if (inventory.nvlink.state == NvlinkState::Unknown && !inventory.nvlink.detail.empty()) {
    print_warning("no NVLink domain is known: " + inventory.nvlink.detail);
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
    View view({});
    show_gpus(view, inventory, compute, pairing);
    show_ports(view, inventory);
    show_remarks(view, inventory, pairing.findings);
    view.print();
  }
  // railyardd collects the JSON, and would lose the node's inventory to a failure.
  if (!errors.empty() && (options.check || !options.json)) return ExitStatus::BadInput;
  return options.check && !pairing.findings.empty() ? ExitStatus::Findings : ExitStatus::Fine;
}

struct StandInOptions {
  std::string inventory_dir;
  std::string output;
};

ExitStatus run_stand_in(const StandInOptions& options) {
  const std::vector<Inventory> inventories = load_inventories(options.inventory_dir);
  if (inventories.empty()) throw InputError(options.inventory_dir + " holds no NODE.json");
  fmt::print("{}", write_stand_ins(options.output, inventories));
  return ExitStatus::Fine;
}

}  // namespace

void add_inventory_command(Command& program) {
  Command command =
      program.subcommand("inventory", "Show this node's GPUs and HCAs, and which serves which");
  InventoryOptions& options = command.runs(run_inventory);
  command.option("--hwloc-xml FILE", options.saved_xml,
                 "Read a machine that lstopo saved, not this one");
  command.option("--nccl-topology FILE", options.nccl_topology,
                 "A vendor's NCCL topology file, on a VM that hides its PCIe tree");
  command.option("--nvidia-smi FILE", options.nvidia_smi,
                 "Saved output of nvidia-smi -q -x, for the NVLink domain");
  command.option("--node NAME", options.node, "Slurm's name for the node");
  command.option("--root DIR", options.root, "The folder that holds sys/ and proc/");
  command.option("--lldp FILE", options.lldp,
                 "The node's saved LLDP table, in place of asking lldpd");
  command.flag("--json", options.json, "Print JSON, which discover --inventory reads");
  command.flag("--gres-conf", options.gres_conf, "Print gres.conf lines with core affinity");
  command.flag("--check", options.check, "Exit with status 1 if there are findings");
}

void add_stand_in_command(Command& program) {
  Command command = program.subcommand(
      "stand-in",
      "Write stand-in nodes for a simulated cluster, and print their railyard.conf lines");
  StandInOptions& options = command.runs(run_stand_in);
  command
      .option("--inventory DIR", options.inventory_dir, "A folder with a NODE.json for each node")
      .required();
  command.option("-o,--output DIR", options.output, "The folder to write a folder for each node in")
      .required();
}

}  // namespace railyard
