#include "daemon/railyard/node/node_views.h"

#include <fmt/core.h>

#include <algorithm>

#include "topo/base/strings.h"
#include "topo/base/table.h"
#include "topo/json/json.h"
#include "topo/model/inventory.h"

namespace railyard {
namespace {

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

}  // namespace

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

namespace {

Json::Value name_array(const std::vector<std::string>& names) {
  Json::Value array = Json::arrayValue;
  for (const std::string& name : names) array.append(name);
  return array;
}

}  // namespace

std::string hints_as_shell(const Hints& hints, const EnvironmentChanges& changes) {
  std::string text;
  for (const std::string& name : changes.unset) text += fmt::format("unset {}\n", name);
  for (const Variable& variable : changes.set) {
    text += fmt::format("export {}={}\n", variable.name, single_quoted(variable.value));
  }
  for (const auto& [name, reason] : hints.reasons)
    text += fmt::format("# {} is {}\n", name, reason);
  for (const std::string& name : changes.kept) {
    if (std::ranges::count(hints.reasons, name, &Variable::name) > 0) continue;
    text += fmt::format("# {} keeps your own value\n", name);
  }
  return text;
}

std::string hints_as_json(const std::string& node, const Hints& hints,
                          const EnvironmentChanges& changes) {
  Json::Value root;
  root["version"] = 1;
  root["node"] = node;
  root["variables"] = Json::objectValue;
  for (const Variable& variable : changes.set) root["variables"][variable.name] = variable.value;
  root["unset"] = name_array(changes.unset);
  root["kept"] = name_array(changes.kept);
  root["reasons"] = Json::objectValue;
  for (const auto& [name, reason] : hints.reasons) root["reasons"][name] = reason;
  root["notice"] = hints.notice.empty() ? Json::Value() : hints.notice;
  root["fault"] = hints.fault.empty() ? Json::Value() : hints.fault;
  root["warning"] = hints.warning.empty() ? Json::Value() : hints.warning;
  return to_json_text(root);
}

}  // namespace railyard
