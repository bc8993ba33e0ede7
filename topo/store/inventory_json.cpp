#include "topo/store/inventory_json.h"

#include <fmt/core.h>

#include <algorithm>

#include <filesystem>
#include <map>

#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/folder.h"
#include "topo/base/size_limits.h"
#include "topo/base/strings.h"
#include "topo/json/json.h"
#include "topo/json/json_field.h"
#include "topo/model/inventory_queries.h"
#include "topo/model/map_check.h"
#include "topo/store/finding_json.h"

namespace railyard {
namespace {

/// Far more than any machine's virtual functions, and few enough to pair at once.
constexpr std::size_t kMaxInventoryList = 1024;
constexpr std::size_t kMaxInventoryBytes = 16U << 20;

Json::Value known_text(std::string_view text) {
  return text.empty() ? Json::Value() : Json::Value(std::string(text));
}

Json::Value known_guid(Guid guid) { return known_text(guid == Guid{} ? "" : to_string(guid)); }

Json::Value known_flag(std::optional<bool> flag) {
  return flag ? Json::Value(*flag) : Json::Value();
}

Json::Value pcie_link_json(PcieLink link) {
  Json::Value value;
  if (link == PcieLink{}) return value;
  value["gigatransfers"] = link.gigatransfers;
  value["lanes"] = link.lanes;
  return value;
}

Json::Value device_json(const std::string& bus_id, const Attachment& attachment) {
  Json::Value value;
  value["bus_id"] = known_text(bus_id);
  value["numa_node"] = attachment.numa_node ? Json::Value(*attachment.numa_node) : Json::Value();
  value["cores"] = known_text(attachment.cores);
  value["pcie_link"] = pcie_link_json(attachment.link);
  value["pcie_capability"] = pcie_link_json(attachment.capability);
  value["acs_redirects"] = Json::arrayValue;
  for (const std::string& bridge : attachment.acs_redirects) value["acs_redirects"].append(bridge);
  return value;
}

Json::Value ethernet_link_json(const EthernetLink& link) {
  const auto count = [](std::optional<std::uint64_t> value) {
    return value ? Json::Value(Json::UInt64{*value}) : Json::Value();
  };
  Json::Value value;
  value["netdev"] = link.netdev;
  value["up"] = link.up;
  value["gbps"] = link.gbps > 0 ? Json::Value(link.gbps) : Json::Value();
  value["crc_errors"] = count(link.crc_errors);
  value["link_downs"] = count(link.link_downs);
  Json::Value& neighbor = value["neighbor"];
  if (!link.neighbor) return value;
  neighbor["chassis"] = link.neighbor->chassis;
  neighbor["name"] = known_text(link.neighbor->name);
  neighbor["port"] = link.neighbor->port;
  return value;
}

Json::Value hca_json(const Hca& hca) {
  Json::Value value = device_json(hca.bus_id, hca.attachment);
  value["name"] = hca.name;
  value["guid"] = known_guid(hca.guid);
  value["description"] = known_text(hca.description);
  value["physical_function"] = known_text(hca.physical_function);
  if (!hca.data_direct.empty()) {
    value["data_direct"]["bus_id"] = hca.data_direct;
    value["data_direct"]["confirmed"] = hca.data_direct_confirmed;
  }
  value["ports"] = Json::arrayValue;
  for (const HcaPort& port : hca.ports) {
    Json::Value& entry = value["ports"].append(Json::objectValue);
    entry["number"] = port.number;
    entry["guid"] = known_guid(port.guid);
    entry["link_layer"] = known_text(to_string(port.link_layer));
    entry["state"] = known_text(state_word(port.state));
    entry["gbps"] = port.gbps > 0 ? Json::Value(port.gbps) : Json::Value();
    if (!port.netdev.empty()) entry["netdev"] = port.netdev;
    for (const EthernetLink& link : port.links) entry["links"].append(ethernet_link_json(link));
  }
  return value;
}

Json::Value gpu_json(const Inventory& inventory, const Gpu& gpu, std::optional<PortRef> paired) {
  Json::Value value = device_json(gpu.bus_id, gpu.attachment);
  value["vendor"] = known_text(to_string(gpu.vendor));
  value["device_file"] = known_text(gpu.device_file);
  value["distances"] = Json::arrayValue;
  for (const PciDistance each : gpu.distances)
    value["distances"].append(known_text(to_string(each)));
  value["hca"] = value["hca_port"] = value["distance"] = Json::Value();
  if (paired) {
    value["hca"] = inventory.hcas[paired->hca].name;
    value["hca_port"] = inventory.hcas[paired->hca].ports[paired->port].number;
    value["distance"] = known_text(to_string(gpu.distances[paired->hca]));
  }
  return value;
}

Guid read_guid(const JsonField& field) {
  const auto parsed = field.known() ? parse_guid(field.text()) : Guid{};
  field.expect(parsed.has_value(), "a GUID");
  return parsed.value_or(Guid{});
}

std::optional<bool> read_known_flag(const JsonField& field) {
  return field.known() ? std::optional(field.flag()) : std::nullopt;
}

Attachment read_attachment(const JsonField& device) {
  const auto link = [](const JsonField& field) {
    return PcieLink{field["gigatransfers"].number<double>(),
                    field["lanes"].number<std::uint16_t>()};
  };
  Attachment attachment{.cores = device["cores"].text(),
                        .link = link(device["pcie_link"]),
                        .capability = link(device["pcie_capability"])};
  if (device["numa_node"].known())
    attachment.numa_node = device["numa_node"].number<std::uint32_t>();
  if (!device["acs_redirects"].known()) return attachment;
  for (const JsonField& bridge : device["acs_redirects"].items(kMaxInventoryList)) {
    attachment.acs_redirects.push_back(bridge.text());
    bridge.expect(is_bus_id(attachment.acs_redirects.back()), "a bus id");
  }
  return attachment;
}

std::vector<EthernetLink> read_stored_links(const JsonField& list) {
  const auto count = [](const JsonField& field) {
    return field.known() ? std::optional(field.number<std::uint64_t>()) : std::nullopt;
  };
  const auto name = [](const JsonField& field) { return field.text().substr(0, kMaxNameLength); };
  std::vector<EthernetLink> links;
  if (!list.known()) return links;
  for (const JsonField& field : list.items(kMaxRails)) {
    links.push_back({.netdev = name(field["netdev"].required()),
                     .up = field["up"].flag(),
                     .gbps = field["gbps"].number<double>(),
                     .crc_errors = count(field["crc_errors"]),
                     .link_downs = count(field["link_downs"])});
    if (const JsonField far = field["neighbor"]; far.known()) {
      links.back().neighbor = {name(far["chassis"]), name(far["name"]), name(far["port"])};
    }
  }
  return links;
}

Hca read_stored_hca(const JsonField& field) {
  Hca hca{.name = field["name"].text(),
          .bus_id = field["bus_id"].text(),
          .guid = read_guid(field["guid"]),
          .description = field["description"].text(),
          .attachment = read_attachment(field),
          .physical_function = field["physical_function"].text(),
          .data_direct = field["data_direct"]["bus_id"].text(),
          .data_direct_confirmed = field["data_direct"]["confirmed"].flag()};
  field["name"].expect(!hca.name.empty() && hca.name.size() <= kMaxNameLength, "a device name");
  for (const JsonField& port : field["ports"].items(kMaxInventoryList)) {
    hca.ports.push_back({.number = port["number"].number<std::uint8_t>(),
                         .guid = read_guid(port["guid"]),
                         .link_layer = port["link_layer"].word(LinkLayer::Ethernet),
                         .state = port["state"].word(PortState::Active, state_word),
                         .gbps = port["gbps"].number<double>(),
                         .netdev = port["netdev"].text(),
                         .links = read_stored_links(port["links"])});
    port["number"].expect(hca.ports.back().number > 0, "a port number");
  }
  return hca;
}

Gpu read_stored_gpu(const JsonField& field, std::size_t hcas) {
  Gpu gpu{.bus_id = field["bus_id"].text(),
          .vendor = field["vendor"].known() ? field["vendor"].word(GpuVendor::Amd) : GpuVendor{},
          .device_file = field["device_file"].text(),
          .attachment = read_attachment(field)};
  for (const JsonField& each : field["distances"].items(kMaxInventoryList)) {
    gpu.distances.push_back(each.word(PciDistance::SYS));
  }
  field["distances"].expect(gpu.distances.size() == hcas, "one for each HCA");
  return gpu;
}

NvlinkReport read_nvlink_report(const JsonField& root) {
  const JsonField field = root["nvlink"];
  NvlinkReport report{.domain = root["nvlink_domain"].text(),
                      .state = field["state"].word(NvlinkState::Split),
                      .chassis = field["chassis"].text(),
                      .detail = field["detail"].text()};
  if (report.domain.empty()) return report;
  root["nvlink_domain"].expect(is_plain_name(report.domain), "a cluster UUID, a dot and a clique");
  report.state = std::max(report.state, NvlinkState::Sound);
  return report;
}

bool is_node_file_name(std::string_view node) {
  return !node.empty() && node.size() < kMaxNameLength - 32 && node.front() != '.' &&
         std::ranges::all_of(node, [](char c) { return c > ' ' && c <= '~' && c != '/'; });
}

Inventory load_inventory(const std::filesystem::path& path) {
  Inventory inventory = parse_inventory(read_text_file(path, kMaxInventoryBytes), path);
  if (inventory.node.empty()) inventory.node = path.stem();
  if (!is_node_file_name(inventory.node)) {
    throw InputError(
        fmt::format("{}: '{}' is not a node name", path.string(), printable(inventory.node)));
  }
  return inventory;
}

}  // namespace

std::string inventory_to_json(const Inventory& inventory, const InferSettings& settings,
                              std::span<const Finding> more) {
  const std::vector<PortRef> compute = likely_compute_ports(inventory, settings);
  Pairing pairing = pair_gpus(inventory, compute, settings.pairing_overrides);
  pairing.findings.insert(pairing.findings.end(), more.begin(), more.end());
  Json::Value root;
  root["version"] = kInventoryVersion;
  root["node"] = known_text(inventory.node);
  root["gpus"] = root["hcas"] = root["numa_nodes"] = root["findings"] = Json::arrayValue;
  for (std::size_t i = 0; i < inventory.gpus.size(); ++i) {
    const std::optional<std::size_t> port = pairing.ports[i];
    Json::Value& gpu = root["gpus"].append(gpu_json(
        inventory, inventory.gpus[i], port ? std::optional(compute[*port]) : std::nullopt));
    gpu["hca_guessed"] = (pairing.guessed >> i & 1) != 0;
  }
  for (const Hca& hca : inventory.hcas) root["hcas"].append(hca_json(hca));
  for (const NumaNode& numa : inventory.numa_nodes) {
    Json::Value& entry = root["numa_nodes"].append(Json::objectValue);
    entry["number"] = numa.number;
    entry["cores"] = known_text(numa.cores);
  }
  root["gpu_direct"]["peer_memory"] = known_flag(inventory.gpu_direct.peer_memory);
  root["gpu_direct"]["dma_buf"] = known_flag(inventory.gpu_direct.dma_buf);
  root["gpu_direct"]["acs_readable"] = known_flag(inventory.gpu_direct.acs_readable);
  root["nvlink_domain"] = known_text(inventory.nvlink.domain);
  root["nvlink"]["state"] = known_text(to_string(inventory.nvlink.state));
  root["nvlink"]["chassis"] = known_text(inventory.nvlink.chassis);
  root["nvlink"]["detail"] = known_text(inventory.nvlink.detail);
  if (!inventory.lldp_problem.empty()) root["lldp_problem"] = inventory.lldp_problem;
  for (const Finding& finding : pairing.findings) root["findings"].append(finding_json(finding));
  return to_json_text(root);
}

Inventory parse_inventory(std::string_view text, const std::string& origin) {
  const JsonField root(text, origin, "save it again with railyard inventory --json");
  root.check_version(kInventoryVersion);
  Inventory inventory{.node = root["node"].text()};
  for (const JsonField& hca : root["hcas"].items(kMaxInventoryList))
    inventory.hcas.push_back(read_stored_hca(hca));
  for (const JsonField& gpu : root["gpus"].items(kMaxInventoryList)) {
    inventory.gpus.push_back(read_stored_gpu(gpu, inventory.hcas.size()));
  }
  root["gpus"].expect(inventory.gpus.size() <= kMaxGpusPerNode, "up to 64 GPUs");
  // Earlier releases listed them.
  drop_smi_devices(inventory);
  inventory.lldp_problem = root["lldp_problem"].text();
  const JsonField direct = root["gpu_direct"];
  inventory.gpu_direct = {read_known_flag(direct["peer_memory"]),
                          read_known_flag(direct["dma_buf"]),
                          read_known_flag(direct["acs_readable"])};
  inventory.nvlink = read_nvlink_report(root);
  if (!root["numa_nodes"].known()) return inventory;
  for (const JsonField& numa : root["numa_nodes"].items(kMaxInventoryList)) {
    inventory.numa_nodes.push_back({numa["number"].number<std::uint32_t>(), numa["cores"].text()});
  }
  return inventory;
}

void save_inventory(const std::string& folder, const Inventory& inventory) {
  if (!is_node_file_name(inventory.node)) {
    throw InputError(fmt::format("'{}' is not a node name", printable(inventory.node)));
  }
  std::filesystem::create_directories(folder);
  write_file_atomically(folder + "/" + inventory.node + ".json", inventory_to_json(inventory));
}

std::vector<Inventory> load_inventories(
    const std::string& folder, std::vector<std::string>* skipped,
    const std::function<std::optional<Inventory>(const std::string&)>& at_hand) {
  const std::vector<std::string> paths = files_in(folder, ".json");
  std::vector<Inventory> inventories;
  std::map<std::string, const std::string*> sources;
  for (const std::string& path : paths) {
    try {
      std::optional<Inventory> known = at_hand ? at_hand(path) : std::nullopt;
      Inventory inventory = known ? std::move(*known) : load_inventory(path);
      const auto [source, is_new] = sources.emplace(inventory.node, &path);
      if (!is_new) {
        throw InputError(fmt::format("{}: {} also describes {}; remove one of the two", path,
                                     *source->second, inventory.node));
      }
      inventories.push_back(std::move(inventory));
    } catch (const InputError& error) {
      if (skipped == nullptr) throw;
      skipped->emplace_back(error.what());
    }
  }
  std::ranges::sort(inventories, natural_less, &Inventory::node);
  return inventories;
}

}  // namespace railyard
