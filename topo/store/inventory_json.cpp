#include "topo/store/inventory_json.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "topo/base/file.h"
#include "topo/model/inventory.h"
#include "topo/model/map_queries.h"
#include "topo/store/map_fields.h"

namespace railyard {

inline auto spelling_of(PciDistance) {
  return words_up_to(PciDistance::SYS, [](PciDistance value) { return to_string(value); });
}
inline auto spelling_of(GpuVendor) {
  return words_up_to(GpuVendor::Amd, [](GpuVendor value) { return to_string(value); });
}
inline auto spelling_of(LinkLayer) {
  return words_up_to(LinkLayer::Ethernet, [](LinkLayer value) { return to_string(value); });
}
inline auto spelling_of(NvlinkState) {
  return words_up_to(NvlinkState::Split, [](NvlinkState value) { return to_string(value); });
}
inline auto spelling_of(PortState) { return words_up_to(PortState::Active, state_word); }

void visit_fields(RecordOf<PcieLink> auto& link, auto& visitor) {
  visitor.optional("gigatransfers", link.gigatransfers);
  visitor.optional("lanes", link.lanes);
}

void visit_fields(RecordOf<Attachment> auto& attachment, auto& visitor) {
  visitor.optional("numa_node", attachment.numa_node);
  visitor.nullable("cores", attachment.cores);
  visitor.nullable("pcie_link", attachment.link);
  visitor.nullable("pcie_capability", attachment.capability);
  visitor.optional("acs_redirects", attachment.acs_redirects);
}

void visit_fields(RecordOf<LldpNeighbor> auto& neighbor, auto& visitor) {
  visitor.optional("chassis", neighbor.chassis);
  visitor.nullable("name", neighbor.name);
  visitor.optional("port", neighbor.port);
}

void visit_fields(RecordOf<EthernetLink> auto& link, auto& visitor) {
  visitor.field("netdev", link.netdev);
  visitor.optional("up", link.up);
  visitor.nullable("gbps", link.gbps);
  visitor.optional("crc_errors", link.crc_errors);
  visitor.optional("link_downs", link.link_downs);
  visitor.optional("neighbor", link.neighbor);
}

void visit_fields(RecordOf<HcaPort> auto& port, auto& visitor) {
  visitor.field("number", port.number);
  visitor.nullable("guid", port.guid);
  visitor.nullable("link_layer", port.link_layer);
  visitor.nullable("state", port.state);
  visitor.nullable("gbps", port.gbps);
  visitor.sparse("netdev", port.netdev, "");
  visitor.sparse("links", port.links, std::vector<EthernetLink>{});
  visitor.sparse("symbol_errors", port.symbol_errors, std::nullopt);
  visitor.sparse("receive_errors", port.receive_errors, std::nullopt);
  visitor.sparse("link_downs", port.link_downs, std::nullopt);
  visitor.sparse("traffic", port.traffic, std::nullopt);
}

void visit_fields(RecordOf<Hca> auto& hca, auto& visitor) {
  visitor.field("name", hca.name);
  visitor.nullable("bus_id", hca.bus_id);
  visitor.nullable("guid", hca.guid);
  visitor.nullable("description", hca.description);
  visitor.nullable("physical_function", hca.physical_function);
  visit_fields(hca.attachment, visitor);
  visitor.nested("data_direct", !hca.data_direct.empty(), [&](auto& inner) {
    inner.optional("bus_id", hca.data_direct);
    inner.optional("confirmed", hca.data_direct_confirmed);
  });
  visitor.field("ports", hca.ports);
}

void visit_fields(RecordOf<Gpu> auto& gpu, auto& visitor) {
  visitor.nullable("bus_id", gpu.bus_id);
  visitor.optional("vendor", gpu.vendor);
  visitor.nullable("device_file", gpu.device_file);
  visit_fields(gpu.attachment, visitor);
  visitor.field("distances", gpu.distances);
}

void visit_fields(RecordOf<NumaNode> auto& numa, auto& visitor) {
  visitor.optional("number", numa.number);
  visitor.nullable("cores", numa.cores);
}

void visit_fields(RecordOf<GpuDirect> auto& direct, auto& visitor) {
  visitor.optional("peer_memory", direct.peer_memory);
  visitor.optional("dma_buf", direct.dma_buf);
  visitor.optional("acs_readable", direct.acs_readable);
}

/// A GPU as it is written, with the port that it is likely to use.
struct PairedGpu {
  const Gpu& gpu;
  std::optional<std::string> hca;
  std::optional<std::uint16_t> hca_port;
  std::optional<PciDistance> distance;
  bool guessed = false;
};

void visit_fields(const PairedGpu& paired, auto& visitor) {
  visit_fields(paired.gpu, visitor);
  visitor.shown("hca", paired.hca);
  visitor.shown("hca_port", paired.hca_port);
  visitor.shown("distance", paired.distance);
  visitor.shown("hca_guessed", paired.guessed);
}

/// `gpus` are the inventory's own for the reader, and PairedGpus for the writer.
void visit_fields(RecordOf<Inventory> auto& inventory, auto& gpus,
                  const std::vector<PrintedFinding>& findings, auto& visitor) {
  visitor.nullable("node", inventory.node);
  visitor.field("gpus", gpus);
  visitor.field("hcas", inventory.hcas);
  visitor.optional("numa_nodes", inventory.numa_nodes);
  visitor.optional("gpu_direct", inventory.gpu_direct);
  visitor.nullable("nvlink_domain", inventory.nvlink.domain);
  visitor.nested("nvlink", true, [&](auto& inner) {
    inner.nullable("state", inventory.nvlink.state);
    inner.nullable("chassis", inventory.nvlink.chassis);
    inner.nullable("detail", inventory.nvlink.detail);
  });
  visitor.sparse("lldp_problem", inventory.lldp_problem, "");
  visitor.shown("findings", findings);
}

namespace {

constexpr JsonFormat kInventoryFormat{
    .noun = "inventory",
    .advice = "save it again with railyard inventory --json",
    // Far more than any machine's virtual functions, and few enough to pair at once.
    .longest_list = 1024};
constexpr std::size_t kMaxInventoryBytes = 16U << 20;

/// What the types of its members do not rule out.
void check_inventory(const Inventory& inventory, const std::string& origin) {
  std::string_view list;
  std::size_t index = 0;
  const auto expect = [&](bool holds, std::string_view what) {
    if (!holds)
      kInventoryFormat.refuse(origin, fmt::format("{}[{}]: expected {}", list, index, what));
  };
  const auto check_bridges = [&](const Attachment& attachment) {
    expect(std::ranges::all_of(attachment.acs_redirects, is_bus_id), "bus ids in acs_redirects");
  };
  for (list = "hcas"; index < inventory.hcas.size(); ++index) {
    const Hca& hca = inventory.hcas[index];
    expect(!hca.name.empty() && hca.name.size() <= kMaxNameLength, "a device name");
    check_bridges(hca.attachment);
    for (const HcaPort& port : hca.ports) {
      expect(port.number > 0 && port.number <= UINT8_MAX, "a port number from 1 to 255");
      expect(port.links.size() <= kMaxRails, "up to 32 links for a port");
    }
  }
  for (list = "gpus", index = 0; index < inventory.gpus.size(); ++index) {
    const Gpu& gpu = inventory.gpus[index];
    expect(index < kMaxGpusPerNode, "up to 64 GPUs");
    expect(gpu.distances.size() == inventory.hcas.size(), "distances, one for each HCA");
    check_bridges(gpu.attachment);
  }
  if (!inventory.nvlink.domain.empty() && !is_plain_name(inventory.nvlink.domain)) {
    kInventoryFormat.refuse(origin, "nvlink_domain: expected a cluster UUID, a dot and a clique");
  }
}

/// These names go into the map.
void shorten_names(EthernetLink& link) {
  const auto shorten = [](std::string& name) {
    name.resize(std::min(name.size(), kMaxNameLength));
  };
  shorten(link.netdev);
  if (!link.neighbor) return;
  shorten(link.neighbor->chassis);
  shorten(link.neighbor->name);
  shorten(link.neighbor->port);
}

bool is_node_file_name(std::string_view node) {
  return !node.empty() && node.size() < kMaxNameLength - 32 && node.front() != '.' &&
         std::ranges::all_of(node, [](char c) { return c > ' ' && c <= '~' && c != '/'; });
}

}  // namespace

std::string inventory_to_json(const Inventory& inventory, const InferSettings& settings,
                              std::span<const Finding> more) {
  const std::vector<PortRef> compute = likely_compute_ports(inventory, settings);
  Pairing pairing = pair_gpus(inventory, compute, settings.pairing_overrides);
  pairing.findings.insert(pairing.findings.end(), more.begin(), more.end());
  std::vector<PairedGpu> gpus;
  for (std::size_t i = 0; i < inventory.gpus.size(); ++i) {
    gpus.push_back({.gpu = inventory.gpus[i], .guessed = (pairing.guessed >> i & 1) != 0});
    const std::optional<std::size_t> paired = pairing.ports[i];
    if (!paired) continue;
    const PortRef port = compute[*paired];
    gpus[i].hca = inventory.hcas[port.hca].name;
    gpus[i].hca_port = port_at(inventory, port).number;
    gpus[i].distance = inventory.gpus[i].distances[port.hca];
  }
  std::vector<PrintedFinding> findings;
  findings.reserve(pairing.findings.size());
  for (const Finding& finding : pairing.findings) findings.push_back({finding});
  return to_stored_json(kInventoryFormat, inventory, gpus, findings);
}

Inventory parse_inventory(std::string_view text, const std::string& origin) {
  Inventory inventory;
  const std::vector<PrintedFinding> unread;
  read_stored_json(kInventoryFormat, text, origin, inventory, inventory.gpus, unread);
  check_inventory(inventory, origin);
  // Earlier releases listed them.
  drop_smi_devices(inventory.hcas, inventory.gpus);
  for (Hca& hca : inventory.hcas) {
    for (HcaPort& port : hca.ports) std::ranges::for_each(port.links, shorten_names);
  }
  NvlinkReport& nvlink = inventory.nvlink;
  if (!nvlink.domain.empty()) nvlink.state = std::max(nvlink.state, NvlinkState::Sound);
  return inventory;
}

std::string inventory_path(const std::string& folder, const Inventory& inventory) {
  if (!is_node_file_name(inventory.node)) {
    throw InputError(fmt::format("'{}' is not a node name", printable(inventory.node)));
  }
  return folder + "/" + inventory.node + ".json";
}

void save_inventory(const std::string& folder, const Inventory& inventory) {
  const std::string path = inventory_path(folder, inventory);
  std::filesystem::create_directories(folder);
  write_file_atomically(path, inventory_to_json(inventory));
}

Inventory load_inventory(const std::string& path) {
  Inventory inventory = parse_inventory(read_text_file(path, kMaxInventoryBytes), path);
  if (inventory.node.empty()) inventory.node = std::filesystem::path(path).stem();
  if (!is_node_file_name(inventory.node)) {
    throw InputError(fmt::format("{}: '{}' is not a node name", path, printable(inventory.node)));
  }
  return inventory;
}

std::vector<Inventory> load_inventories(const std::string& folder,
                                        std::vector<std::string>* skipped) {
  const std::vector<std::string> paths = files_in(folder, ".json");
  std::vector<Inventory> inventories;
  std::map<std::string, const std::string*> sources;
  for (const std::string& path : paths) {
    try {
      Inventory inventory = load_inventory(path);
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
