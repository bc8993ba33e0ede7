// `railyard inventory`, and `railyard stand-in`, which turns inventories back into nodes.
#include <fmt/core.h>

#include <algorithm>
#include <memory>

#include "daemon/common/this_node.h"
#include "daemon/railyard/commands.h"
#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/strings.h"
#include "topo/base/table.h"
#include "topo/hints/node_ports.h"
#include "topo/infer/affinity.h"
#include "topo/infer/domains.h"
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

constexpr std::string_view kDistanceLegend = R"(PIX   one PCIe switch
PXB   several PCIe switches
PHB   one PCIe host bridge
NODE  one NUMA node
SYS   the link between NUMA nodes
)";

std::string numa_cell(const Attachment& device) {
  return device.numa_node ? std::to_string(*device.numa_node) : "";
}

std::string pcie_cell(const Attachment& device) {
  if (device.link.lanes == 0) return {};
  return fmt::format("{}GT/s x{}", device.link.gigatransfers, device.link.lanes);
}

TextRows gpu_rows(const Inventory& inventory, std::span<const PortRef> compute,
                  const Pairing& pairing) {
  TextRows rows{{"GPU", "BUS_ID"}};
  for (const Hca& hca : inventory.hcas) rows[0].push_back(hca.name);
  rows[0].insert(rows[0].end(), {"PAIRED", "NUMA", "CORES", "PCIE"});
  for (std::size_t i = 0; i < inventory.gpus.size(); ++i) {
    const Gpu& gpu = inventory.gpus[i];
    std::vector<std::string> row{fmt::format("GPU{}", i), gpu.bus_id};
    for (const PciDistance distance : gpu.distances) row.emplace_back(to_string(distance));
    std::string paired;
    if (const auto position = pairing.ports[i]) {
      const Hca& hca = inventory.hcas[compute[*position].hca];
      paired = port_name(hca, hca.ports[compute[*position].port]);
      if ((pairing.guessed >> i & 1) != 0) paired += " ?";
    }
    row.insert(row.end(), {paired, numa_cell(gpu.attachment), gpu.attachment.cores,
                           pcie_cell(gpu.attachment)});
    rows.push_back(std::move(row));
  }
  return rows;
}

TextRows port_rows(const Inventory& inventory) {
  TextRows rows{{"HCA", "PORT", "BUS_ID", "GUID", "LINK_LAYER", "STATE", "RATE", "NUMA", "PCIE"}};
  for (const Hca& hca : inventory.hcas) {
    for (const HcaPort& port : hca.ports) {
      rows.push_back({hca.name, std::to_string(port.number), hca.bus_id,
                      port.guid == Guid{} ? "" : to_string(port.guid),
                      std::string(to_string(port.link_layer)), std::string(state_word(port.state)),
                      port.gbps > 0 ? fmt::format("{}Gb/s", port.gbps) : "",
                      numa_cell(hca.attachment), pcie_cell(hca.attachment)});
    }
  }
  return rows;
}

TextRows cable_rows(const Inventory& inventory) {
  TextRows rows{{"HCA", "INTERFACE", "LINK", "RATE", "NEIGHBOR", "ITS_PORT"}};
  for (const RoceCable& cable : roce_cables(inventory)) {
    const EthernetLink& link = *cable.link;
    const LldpNeighbor far = link.neighbor.value_or(LldpNeighbor{});
    rows.push_back({port_name(*cable.hca, *cable.port), link.netdev, link.up ? "up" : "down",
                    link.gbps > 0 ? fmt::format("{}Gb/s", link.gbps) : "",
                    printable(far.name.empty() ? far.chassis : far.name), printable(far.port)});
  }
  return rows;
}

/// The matrix of distances with each GPU's pairing, then the ports, then the findings.
std::string inventory_table(const Inventory& inventory, std::span<const PortRef> compute,
                            const Pairing& pairing) {
  const bool has_gpus = !inventory.gpus.empty();
  const bool has_hcas = !inventory.hcas.empty();
  std::string text = has_gpus ? render_table(gpu_rows(inventory, compute, pairing)) : "No GPU.\n";
  if (has_gpus && has_hcas) text.append("\n").append(kDistanceLegend);
  if (pairing.guessed != 0)
    text += "?     this pairing is a guess; GpuHcas in railyard.conf can set it\n";
  text += "\n" + (has_hcas ? render_table(port_rows(inventory)) : "No HCA.\n");
  if (has_ethernet_links(inventory)) text += "\n" + render_table(cable_rows(inventory));
  if (!inventory.lldp_problem.empty()) {
    text += fmt::format("\nThe neighbors are unknown: {}.\n", printable(inventory.lldp_problem));
  }
  if (has_gpus && has_hcas && !inventory.gpu_direct.acs_readable.value_or(true)) {
    text +=
        "\nThe PCIe switches' ACS settings could not be read; run this as root to check them.\n";
  }
  if (!inventory.nvlink.domain.empty()) {
    text += fmt::format("\nNVLink domain: {}, {}\n", inventory.nvlink.domain,
                        to_string(inventory.nvlink.state));
  }
  for (const Finding& finding : pairing.findings) {
    text += fmt::format("\n{}: {}\n", to_string(finding.kind), printable(finding.message));
  }
  return text;
}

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
  const auto options = std::make_shared<InventoryOptions>();
  Command command =
      program.subcommand("inventory", "Show this node's GPUs and HCAs, and which serves which");
  command.option("--hwloc-xml FILE", options->saved_xml,
                 "Read a machine that lstopo saved, not this one");
  command.option("--nccl-topology FILE", options->nccl_topology,
                 "A vendor's NCCL topology file, on a VM that hides its PCIe tree");
  command.option("--nvidia-smi FILE", options->nvidia_smi,
                 "Saved output of nvidia-smi -q -x, for the NVLink domain");
  command.option("--node NAME", options->node, "Slurm's name for the node");
  command.option("--root DIR", options->root, "The folder that holds sys/ and proc/");
  command.option("--lldp FILE", options->lldp,
                 "The node's saved LLDP table, in place of asking lldpd");
  command.flag("--json", options->json, "Print JSON, which discover --inventory reads");
  command.flag("--gres-conf", options->gres_conf, "Print gres.conf lines with core affinity");
  command.flag("--check", options->check, "Exit with status 1 if there are findings");
  command.action([options] { return run_inventory(*options); });
}

void add_stand_in_command(Command& program) {
  const auto options = std::make_shared<StandInOptions>();
  Command command = program.subcommand(
      "stand-in",
      "Write stand-in nodes for a simulated cluster, and print their railyard.conf lines");
  command
      .option("--inventory DIR", options->inventory_dir, "A folder with a NODE.json for each node")
      .required();
  command
      .option("-o,--output DIR", options->output, "The folder to write a folder for each node in")
      .required();
  command.action([options] { return run_stand_in(*options); });
}

}  // namespace railyard
