// What the kernel says of a node's devices. `root` is the folder that holds sys/ and proc/. Nothing
// here fails: what cannot be read stays unknown.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "topo/model/inventory.h"

namespace railyard {

// The small files of sysfs and procfs. What cannot be read is empty.

/// The file's first page, trimmed.
std::string read_attribute(const std::string& path);

/// The names in a folder, in natural order.
std::vector<std::string> folder_entries(const std::string& path);

/// The PCI addresses among the parts of a path, in order.
std::vector<std::string> bus_ids_in(std::string_view path);
/// Those in the target of a symbolic link.
std::vector<std::string> linked_bus_ids(const std::string& link);

std::string pci_folder(const std::string& root, const std::string& bus_id);

/// The verbs devices in natural order, without smi devices. They have their descriptions and bus
/// ids, and their ports' GUIDs, states, link layers and interfaces. That is all that hints need,
/// and further files cost a query to the firmware.
std::vector<Hca> read_hcas(const std::string& root);

/// The network interfaces that are up and have an IPv4 or IPv6 address that is not link-local,
/// without "lo". A copy of a node's files has those of proc/net/route and proc/net/if_inet6.
std::vector<std::string> read_interfaces(const std::string& root);

void read_port_rates(const std::string& root, Hca& hca);

/// From the files whose names start with `prefix`, such as DEVICE/current.
PcieLink read_pcie_link(const std::string& prefix);

/// The best link that both the device and its slot support.
PcieLink read_pcie_capability(const std::string& root, const std::string& bus_id);

/// Adds the node GUID, the physical function, and the ports' rates and Ethernet links.
void read_hca_details(const std::string& root, Hca& hca);

// What the GPU drivers say of their device files. No GPU is opened, since that can take seconds.

/// Such as /dev/nvidia3 or /dev/dri/renderD128. Empty where the driver does not say.
std::string gpu_device_file(const std::string& root, GpuVendor vendor, const std::string& bus_id);

/// The GPUs that a driver has, in bus order. One that is split appears as its MIG instances
/// or its partitions.
std::vector<GpuDevice> read_gpu_devices(const std::string& root);

// The kernel's texts, which hwloc and NCCL copy into their files.

/// From sysfs's number for it, as in "4: ACTIVE".
PortState parse_sysfs_port_state(std::string_view text);

/// The port GUID in the low half of a GID.
Guid guid_in_gid(std::string_view gid);

/// From texts such as "16.0 GT/s PCIe" and "16".
PcieLink parse_pcie_link(std::string_view speed, std::string_view width);

}  // namespace railyard
