#include "topo/source/node/nccl_topology.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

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

/// A file that NCCL itself dumped has <nic><net name= port= speed=> below an adapter.
void read_nccl_nets(const XmlElement& nic, PciDevice& device) {
  for (const XmlElement& net : nic.children) {
    const std::string name(net.attribute("name"));
    const std::uint16_t number = parse_number<std::uint16_t>(net.attribute("port")).value_or(0);
    // A socket interface has port 0.
    if (net.name != "net" || number == 0 || !is_device_name(name)) continue;
    if (device.hcas.empty() || device.hcas.back().name != name) {
      device.hcas.push_back({.name = name, .bus_id = device.bus_id});
    }
    device.hcas.back().ports.push_back(
        {.number = number,
         .link_layer =
             device.class_id == kInfiniBandClass ? LinkLayer::InfiniBand : LinkLayer::Ethernet,
         .gbps = parse_number<std::uint32_t>(net.attribute("speed")).value_or(0) / 1000.0});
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
    if (child.name == "nic") read_nccl_nets(child, device);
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
  for (PciDevice& device : machine.devices) {
    const auto found = std::ranges::find(described.devices, device.bus_id, &PciDevice::bus_id);
    if (found == described.devices.end()) continue;
    device.position = found->position;
    device.attachment.numa_node = found->attachment.numa_node;
    const auto cores = machine.socket_cores.find(found->position.numa_nodes.front());
    if (cores != machine.socket_cores.end()) device.attachment.cores = cores->second;
  }
}

}  // namespace railyard
