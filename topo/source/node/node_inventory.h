// One node's inventory, from the machine or from a saved description. GPUs come in bus order.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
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

/// A node's devices, as hwloc and NCCL's topology files both describe them.
struct PciTree {
  std::vector<PciDevice> devices;
  std::vector<NumaNode> numa_nodes;
  /// By NUMA node, the cores of its socket.
  std::map<std::uint32_t, std::string> socket_cores;

  /// Null if it has no such device.
  const PciDevice* find(std::string_view bus_id) const;
};

/// Empty for what is not an NVIDIA or AMD GPU.
std::optional<GpuVendor> gpu_vendor(const PciDevice& device);

/// The XML of hwloc 1, 2 or 3, or an NCCL topology file, told apart by content. Throws InputError
/// that names `origin` and the line.
PciTree parse_topology_xml(std::string_view text, const std::string& origin);
PciTree load_topology_xml(const std::string& path);

/// Moves the devices of `machine` to where `described` has them. A description that has none of
/// the machine's GPUs says nothing of their distances, and changes nothing.
void overlay_positions(PciTree& machine, const PciTree& described);

/// What a saved description alone says. Throws InputError for more GPUs than kMaxGpusPerNode.
Inventory described_inventory(const PciTree& tree);

/// The machine under `root`, the folder that holds its sys/ and proc/. A vendor's description
/// corrects the places of the devices that it lists, and stands in for the PCIe tree where `root`
/// is a copy with no CPUs in it. It sets hwloc's environment variables, so call it before any
/// thread starts. Throws InputError.
Inventory read_inventory(const std::string& root, const std::optional<PciTree>& vendor);

}  // namespace railyard
