#include "topo/source/node/pci_tree.h"

#include <fmt/core.h>

#include <algorithm>

#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/model/inventory.h"

namespace railyard {
namespace {

/// A vendor's file that lists only one of the two cannot part them from a switch that they share.
PciDistance device_distance(const PciDevice& a, const PciDevice& b) {
  if (a.shown_at.has_value() != b.shown_at.has_value()) {
    const PciDistance shown =
        pci_distance(a.shown_at.value_or(a.position), b.shown_at.value_or(b.position));
    if (shown <= PciDistance::PXB) return shown;
  }
  return pci_distance(a.position, b.position);
}

}  // namespace

PciDistance pci_distance(const PciPosition& a, const PciPosition& b) {
  const auto [below_a, below_b] = std::ranges::mismatch(a.bridges, b.bridges);
  if (below_a != a.bridges.begin()) {
    const bool one_switch = a.bridges.end() - below_a <= 1 && b.bridges.end() - below_b <= 1;
    return one_switch ? PciDistance::PIX : PciDistance::PXB;
  }
  if (!a.host_bridge.empty() && a.host_bridge == b.host_bridge) return PciDistance::PHB;
  const bool shared = std::ranges::find_first_of(a.numa_nodes, b.numa_nodes) != a.numa_nodes.end();
  return shared ? PciDistance::NODE : PciDistance::SYS;
}

std::optional<GpuVendor> gpu_vendor(const PciDevice& device) {
  const bool display = device.class_id == 0x0300 || device.class_id == 0x0302;
  if (device.vendor_id == kNvidiaVendorId && display) return GpuVendor::Nvidia;
  // Instinct cards are "other display" or "accelerator". The ES1000 and Rage XL are server
  // consoles.
  const bool instinct = device.class_id == 0x0380 || device.class_id == 0x1200;
  const bool console = device.device_id == 0x515e || device.device_id == 0x4752;
  if (device.vendor_id == kAmdVendorId && (display || instinct) && !console) return GpuVendor::Amd;
  return std::nullopt;
}

std::vector<Hca> listed_hcas(const PciTree& tree) {
  std::vector<Hca> hcas;
  for (const PciDevice& device : tree.devices) {
    hcas.insert(hcas.end(), device.hcas.begin(), device.hcas.end());
    if (device.hcas.empty() && device.class_id == kInfiniBandClass) {
      hcas.push_back({.name = device.bus_id,
                      .bus_id = device.bus_id,
                      .ports = {{.link_layer = LinkLayer::InfiniBand}}});
    }
  }
  std::ranges::sort(hcas, natural_less, &Hca::name);
  drop_smi_devices(hcas);
  return hcas;
}

Inventory build_inventory(const PciTree& tree, std::vector<Hca> hcas) {
  Inventory inventory{.hcas = std::move(hcas), .numa_nodes = tree.numa_nodes};
  std::vector<const PciDevice*> adapters(inventory.hcas.size());
  for (std::size_t i = 0; i < adapters.size(); ++i) {
    const auto device =
        std::ranges::find(tree.devices, inventory.hcas[i].bus_id, &PciDevice::bus_id);
    if (device == tree.devices.end()) continue;
    adapters[i] = &*device;
    inventory.hcas[i].attachment = device->attachment;
    const auto direct =
        std::ranges::find(tree.devices, inventory.hcas[i].data_direct, &PciDevice::bus_id);
    if (direct != tree.devices.end()) adapters[i] = &*direct;
  }
  for (const PciDevice& device : tree.devices) {
    const auto vendor = gpu_vendor(device);
    if (!vendor) continue;
    if (inventory.gpus.size() == kMaxGpusPerNode) {
      throw InputError(fmt::format("the node has more than {} GPUs", kMaxGpusPerNode));
    }
    Gpu gpu{.bus_id = device.bus_id, .vendor = *vendor, .attachment = device.attachment};
    for (const PciDevice* adapter : adapters) {
      gpu.distances.push_back(adapter ? device_distance(device, *adapter) : PciDistance::SYS);
    }
    inventory.gpus.push_back(std::move(gpu));
  }
  std::ranges::sort(inventory.gpus, {}, &Gpu::bus_id);
  return inventory;
}

}  // namespace railyard
