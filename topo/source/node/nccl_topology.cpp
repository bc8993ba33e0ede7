#include "topo/source/node/nccl_topology.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/source/node/sysfs.h"

namespace railyard {
namespace {

std::uint32_t hex_attribute(const XmlElement& element, std::string_view key) {
  std::string_view text = element.attribute(key);
  if (text.starts_with("0x")) text.remove_prefix(2);
  std::uint32_t value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value, 16);
  return value;
}

LinkLayer link_layer_of_class(std::uint16_t class_id) {
  if (class_id == kInfiniBandClass) return LinkLayer::InfiniBand;
  return class_id == kEthernetClass ? LinkLayer::Ethernet : LinkLayer::Unknown;
}

/// NCCL adds "_dma" to the name of a device that it reaches by Data Direct.
std::string verbs_name(std::string_view name) {
  constexpr std::string_view kDataDirect = "_dma";
  if (name.ends_with(kDataDirect)) name.remove_suffix(kDataDirect.size());
  return std::string(name);
}

/// Null where an earlier device has that HCA: a dump may list one both with and without "_dma".
Hca* hca_called(const std::string& name, const PciTree& tree, PciDevice& device) {
  const auto has_it = [&](const PciDevice& other) {
    return std::ranges::count(other.hcas, name, &Hca::name) > 0;
  };
  if (!is_device_name(name) || std::ranges::any_of(tree.devices, has_it)) return nullptr;
  if (!has_it(device)) device.hcas.push_back({.name = name, .bus_id = device.bus_id});
  return &*std::ranges::find(device.hcas, name, &Hca::name);
}

/// A file that NCCL itself dumped has <nic><net name= port= speed=> below an adapter. A name such
/// as "mlx5_0+mlx5_1" stands for ports that NCCL has merged, and the speed is their sum. `port` is
/// the port's number plus the count of the card's ports before it.
void read_nccl_nets(const XmlElement& nic, const PciTree& tree, PciDevice& device) {
  int before = 0;
  for (const XmlElement& net : nic.children) {
    const int counted = parse_number<std::uint8_t>(net.attribute("port")).value_or(0);
    // A socket interface has port 0.
    if (net.name != "net" || counted == 0) continue;
    const auto names = split(net.attribute("name"), "+");
    const double mbps = parse_number<std::uint32_t>(net.attribute("speed")).value_or(0);
    for (auto name = names.begin(); name != names.end(); ++name) {
      Hca* hca = hca_called(verbs_name(*name), tree, device);
      // The ports of a merged entry may have entries of their own, which come first.
      const auto nth = static_cast<std::size_t>(std::count(names.begin(), name, *name));
      if (hca == nullptr || (names.size() > 1 && hca->ports.size() > nth)) continue;
      const auto number = static_cast<std::uint16_t>(std::max(counted - before, 1) + nth);
      if (std::ranges::count(hca->ports, number, &HcaPort::number) > 0) continue;
      hca->ports.push_back({.number = number,
                            .link_layer = link_layer_of_class(device.class_id),
                            .gbps = mbps / 1000 / static_cast<double>(names.size())});
    }
    before += static_cast<int>(names.size());
  }
}

void read_nccl_device(const XmlElement& pci, const PciPosition& position, PciTree& tree) {
  PciDevice device{.bus_id = to_lower(pci.attribute("busid")),
                   .vendor_id = static_cast<std::uint16_t>(hex_attribute(pci, "vendor")),
                   .device_id = static_cast<std::uint16_t>(hex_attribute(pci, "device")),
                   .class_id = static_cast<std::uint16_t>(hex_attribute(pci, "class") >> 8),
                   .position = position};
  if (!is_bus_id(device.bus_id)) {
    throw InputError(pci.place + ": expected a busid such as 0000:3b:00.0");
  }
  if (std::ranges::count(tree.devices, device.bus_id, &PciDevice::bus_id) > 0) {
    throw InputError(fmt::format("{}: {} is listed twice", pci.place, device.bus_id));
  }
  // Vendors leave the vendor out. The classes of AMD's cards are not those of NVIDIA's.
  if (device.vendor_id == 0) {
    const bool amd = device.class_id == 0x0380 || device.class_id == 0x1200;
    device.vendor_id = amd ? kAmdVendorId : kNvidiaVendorId;
  }
  device.attachment.numa_node = position.numa_nodes.front();
  device.attachment.link =
      parse_pcie_link(pci.attribute("link_speed"), pci.attribute("link_width"));
  for (const XmlElement& child : pci.children) {
    if (child.name == "nic") read_nccl_nets(child, tree, device);
  }
  // A vendor lists only the adapters that NCCL is to use, and gives them no names.
  if (device.class_id == kEthernetClass && pci.children.empty()) {
    device.hcas.push_back({.name = device.bus_id,
                           .bus_id = device.bus_id,
                           .ports = {{.link_layer = LinkLayer::Ethernet}}});
  }
  tree.devices.push_back(std::move(device));
}

/// `names` counts up, to give each bridge one of its own.
void read_nccl_pci(const XmlElement& pci, PciPosition position, PciTree& tree, std::size_t& names) {
  const bool is_switch = std::ranges::count(pci.children, "pci", &XmlElement::name) > 0;
  if (!is_switch) return read_nccl_device(pci, position, tree);
  position.bridges.push_back(fmt::format("nccl{}", names++));
  position.bridges.emplace_back();
  for (const XmlElement& child : pci.children) {
    if (child.name != "pci") continue;
    position.bridges.back() = fmt::format("nccl{}", names++);
    read_nccl_pci(child, position, tree, names);
  }
}

}  // namespace

PciTree read_nccl_topology(const XmlElement& system) {
  PciTree tree;
  std::size_t names = 0;
  for (const XmlElement& cpu : system.children) {
    if (cpu.name != "cpu") continue;
    const auto numa = parse_number<std::int32_t>(cpu.attribute("numaid"));
    if (!numa) throw InputError(cpu.place + ": expected a numaid such as 0");
    // A machine without NUMA has -1.
    const std::uint32_t number = std::max(*numa, 0);
    tree.numa_nodes.push_back({number});
    for (const XmlElement& pci : cpu.children) {
      if (pci.name == "pci") read_nccl_pci(pci, {.numa_nodes = {number}}, tree, names);
    }
  }
  if (tree.numa_nodes.empty())
    throw InputError(system.place + ": expected a <cpu> in the <system>");
  return tree;
}

void overlay_positions(PciTree& machine, const PciTree& described) {
  const bool places_a_gpu = std::ranges::any_of(machine.devices, [&](const PciDevice& device) {
    return gpu_vendor(device) &&
           std::ranges::count(described.devices, device.bus_id, &PciDevice::bus_id) > 0;
  });
  if (!places_a_gpu) return;
  for (PciDevice& device : machine.devices) {
    const auto found = std::ranges::find(described.devices, device.bus_id, &PciDevice::bus_id);
    if (found == described.devices.end()) continue;
    device.shown_at = std::exchange(device.position, found->position);
    device.attachment.numa_node = found->attachment.numa_node;
    const auto cores = machine.socket_cores.find(found->position.numa_nodes.front());
    if (cores != machine.socket_cores.end()) device.attachment.cores = cores->second;
  }
}

}  // namespace railyard
