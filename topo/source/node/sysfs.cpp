#include "topo/source/node/sysfs.h"

#include <algorithm>
#include <cstdlib>

#include "topo/base/strings.h"
#include "topo/model/inventory_queries.h"
#include "topo/source/node/gpu_driver.h"
#include "topo/source/node/kernel_files.h"
#include "topo/source/node/netdevs.h"

namespace railyard {
namespace {

/// The last PCI address in the target of a symbolic link, or empty.
std::string linked_bus_id(const std::string& link) {
  const std::vector<std::string> bus_ids = bus_ids_in(link_target(link));
  return bus_ids.empty() ? "" : bus_ids.back();
}

double leading_number(std::string_view text) {
  const auto number = text.substr(0, text.find_first_not_of("0123456789."));
  return parse_number<double>(number).value_or(0);
}

std::string hca_folder(const std::string& root, const std::string& name) {
  return root + "/sys/class/infiniband/" + name;
}

std::string port_folder(const std::string& root, const Hca& hca, const HcaPort& port) {
  return hca_folder(root, hca.name) + "/ports/" + std::to_string(port.number);
}

void read_pcie_links(const std::string& folder, Attachment& attachment) {
  const auto link = [&](const std::string& kind) {
    return parse_pcie_link(read_attribute(folder + "/" + kind + "_link_speed"),
                           read_attribute(folder + "/" + kind + "_link_width"));
  };
  if (const PcieLink current = link("current"); current != PcieLink{}) attachment.link = current;
  attachment.capability = link("max");
}

Hca read_hca(const std::string& root, const std::string& name) {
  const std::string folder = hca_folder(root, name);
  Hca hca{.name = name, .bus_id = linked_bus_id(folder + "/device")};
  // A subfunction's device is not a PCI one, but lies below one.
  if (hca.bus_id.empty()) hca.bus_id = linked_bus_id(folder);
  hca.description = read_attribute(folder + "/node_desc");
  for (const std::string& entry : folder_entries(folder + "/ports")) {
    HcaPort port{.number = parse_number<std::uint16_t>(entry).value_or(0)};
    // Only a switch has port 0.
    if (port.number == 0) continue;
    const std::string at = port_folder(root, hca, port);
    port.guid = guid_in_gid(read_attribute(at + "/gids/0"));
    port.state = parse_sysfs_port_state(read_attribute(at + "/state"));
    const std::string layer = read_attribute(at + "/link_layer");
    if (layer == "InfiniBand") port.link_layer = LinkLayer::InfiniBand;
    if (layer == "Ethernet") {
      port.link_layer = LinkLayer::Ethernet;
      // The first GID is the default one, which the port's own interface always has.
      port.netdev = read_attribute(at + "/gid_attrs/ndevs/0");
    }
    hca.ports.push_back(port);
  }
  return hca;
}

/// An smi device may have any name. As rdma-core does, take it for the one of two with the same
/// port GUID whose twin has subnet management turned off.
bool manages_for_twin(const std::string& root, const std::vector<Hca>& hcas, const Hca& hca) {
  const auto manages = [&](const Hca& device) {
    constexpr unsigned long kSmDisabled = 0x400;
    const std::string mask =
        read_attribute(port_folder(root, device, device.ports[0]) + "/cap_mask");
    return (std::strtoul(mask.c_str(), nullptr, 16) & kSmDisabled) == 0;
  };
  const HcaPort& port = hca.ports[0];
  if (port.link_layer != LinkLayer::InfiniBand || port.guid == Guid{}) return false;
  return std::ranges::any_of(hcas, [&](const Hca& other) {
    return &other != &hca && other.ports[0].guid == port.guid && !manages(other) && manages(hca);
  });
}

std::string physical_function_of(const std::string& root, const Hca& hca) {
  const std::string folder = hca_folder(root, hca.name);
  const bool subfunction = link_target(folder).find(".sf.") != std::string::npos;
  return subfunction ? hca.bus_id : linked_bus_id(folder + "/device/physfn");
}

}  // namespace

PortState parse_sysfs_port_state(std::string_view text) {
  switch (parse_number<int>(text.substr(0, text.find(':'))).value_or(0)) {
    case 1:
      return PortState::Down;
    case 2:
      return PortState::Init;
    case 3:
      return PortState::Armed;
    case 4:
    case 5:  // ACTIVE_DEFER
      return PortState::Active;
    default:
      return PortState::Unknown;
  }
}

Guid guid_in_gid(std::string_view gid) {
  constexpr std::size_t kGidLength = 39;
  if (gid.size() != kGidLength) return {};
  return parse_guid(gid.substr(kGidLength / 2 + 1)).value_or(Guid{});
}

PcieLink parse_pcie_link(std::string_view speed, std::string_view width) {
  // A device that does not know its width reports 255.
  constexpr std::uint16_t kWidest = 32;
  const auto lanes = parse_number<std::uint16_t>(width).value_or(0);
  return {leading_number(speed), lanes <= kWidest ? lanes : std::uint16_t{0}};
}

std::vector<Hca> read_hcas(const std::string& root) {
  std::vector<Hca> hcas;
  for (const std::string& name : folder_entries(hca_folder(root, ""))) {
    Hca hca = read_hca(root, name);
    if (!hca.ports.empty()) hcas.push_back(std::move(hca));
  }
  for (std::size_t i = hcas.size(); i-- > 0;) {
    if (manages_for_twin(root, hcas, hcas[i])) hcas.erase(hcas.begin() + i);
  }
  drop_smi_devices(hcas);
  return hcas;
}

std::vector<std::string> read_routed_interfaces(const std::string& root) {
  const std::string table = read_attribute(root + "/proc/net/route");
  std::vector<std::string> routed;
  for (const std::string_view line : split(table, "\n")) {
    // The columns are the interface, the destination, five others, and the mask.
    const auto columns = split(line, " \t");
    if (columns.size() < 8 || columns[0] == "Iface" || !is_device_name(columns[0])) continue;
    if (columns[1] == "00000000" && columns[7] == "00000000") return {std::string(columns[0])};
    if (std::ranges::count(routed, columns[0]) == 0) routed.emplace_back(columns[0]);
  }
  return routed;
}

void read_hca_details(const std::string& root, Hca& hca) {
  const std::string folder = hca_folder(root, hca.name);
  hca.guid = parse_guid(read_attribute(folder + "/node_guid")).value_or(Guid{});
  hca.physical_function = physical_function_of(root, hca);
  for (HcaPort& port : hca.ports) {
    port.gbps = leading_number(read_attribute(port_folder(root, hca, port) + "/rate"));
    if (port.link_layer == LinkLayer::Ethernet) port.links = read_ethernet_links(root, hca, port);
  }
  if (!hca.bus_id.empty()) read_pcie_links(pci_folder(root, hca.bus_id), hca.attachment);
}

void read_gpu_details(const std::string& root, Gpu& gpu) {
  read_pcie_links(pci_folder(root, gpu.bus_id), gpu.attachment);
  gpu.device_file = gpu_device_file(root, gpu.vendor, gpu.bus_id);
}

}  // namespace railyard
