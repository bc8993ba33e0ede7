// A node's GPUs and network adapters, as hwloc and NCCL's topology files both describe them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "topo/model/inventory.h"

namespace railyard {

struct PciPosition {
  /// The NUMA nodes that the device is local to, in rising order.
  std::vector<std::uint32_t> numa_nodes;
  /// Any unique name. Empty where the source does not say.
  std::string host_bridge;
  /// The bridges from there down to the device. A PCIe switch shows as two, one for each port.
  std::vector<std::string> bridges;
};

struct PciDevice {
  std::string bus_id;
  std::uint16_t vendor_id = 0;
  std::uint16_t device_id = 0;
  /// The class and subclass, such as 0x0302.
  std::uint16_t class_id = 0;
  PciPosition position;
  Attachment attachment;
  /// The verbs devices on it that the source knows of.
  std::vector<Hca> hcas;
  /// Where the machine itself shows it, if `position` is from a vendor's file.
  std::optional<PciPosition> shown_at;
};

struct PciTree {
  std::vector<PciDevice> devices;
  std::vector<NumaNode> numa_nodes;
  /// By NUMA node, the cores of its socket.
  std::map<std::uint32_t, std::string> socket_cores;
};

inline constexpr std::uint16_t kNvidiaVendorId = 0x10de;
inline constexpr std::uint16_t kAmdVendorId = 0x1002;
inline constexpr std::uint16_t kInfiniBandClass = 0x0207;
inline constexpr std::uint16_t kEthernetClass = 0x0200;

PciDistance pci_distance(const PciPosition& a, const PciPosition& b);

/// Empty for what is not an NVIDIA or AMD GPU.
std::optional<GpuVendor> gpu_vendor(const PciDevice& device);

/// The HCAs that the tree itself lists, by name. An InfiniBand adapter whose verbs device it does
/// not know goes by its bus id.
std::vector<Hca> listed_hcas(const PciTree& tree);

/// The tree's GPUs in bus order, and `hcas` at the places of their bus ids. Throws InputError for
/// more GPUs than kMaxGpusPerNode.
Inventory build_inventory(const PciTree& tree, std::vector<Hca> hcas);

}  // namespace railyard
