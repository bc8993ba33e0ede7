// What one node reports about its own GPUs and HCAs.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "topo/model/ids.h"
#include "topo/model/link.h"

namespace railyard {

/// Nearest first, in nvidia-smi's words.
enum class PciDistance : std::uint8_t { PIX, PXB, PHB, NODE, SYS };

enum class LinkLayer : std::uint8_t { Unknown, InfiniBand, Ethernet };

enum class GpuVendor : std::uint8_t { Nvidia, Amd };

/// Zero where it is unknown.
struct PcieLink {
  double gigatransfers = 0;
  std::uint16_t lanes = 0;
  bool operator==(const PcieLink&) const = default;
};

/// How a device is attached to its host.
struct Attachment {
  std::optional<std::uint32_t> numa_node;
  /// The cores of its socket as gres.conf counts them, such as "0-15". Empty where unknown.
  std::string cores;
  PcieLink link;
  /// The best link that both the device and its slot support.
  PcieLink capability;
  /// The switch ports above it whose ACS settings send peer-to-peer traffic up to the CPU.
  std::vector<std::string> acs_redirects;
  bool operator==(const Attachment&) const = default;
};

/// What the device at a cable's far end says of itself through LLDP. Untrusted text.
struct LldpNeighbor {
  std::string chassis;
  /// Empty if it gives none.
  std::string name;
  std::string port;
  bool operator==(const LldpNeighbor&) const = default;
};

/// A physical network interface, and so one cable.
struct EthernetLink {
  std::string netdev;
  bool up = false;
  double gbps = 0;
  std::optional<LldpNeighbor> neighbor;
  /// The kernel's counts, where it has them.
  std::optional<std::uint64_t> crc_errors;
  std::optional<std::uint64_t> link_downs;
  bool operator==(const EthernetLink&) const = default;
};

struct HcaPort {
  std::uint16_t number = 1;
  Guid guid{};
  LinkLayer link_layer = LinkLayer::Unknown;
  PortState state = PortState::Unknown;
  double gbps = 0;
  /// On RoCE, the interface that its GIDs belong to, which may be a bond or a virtual function's.
  std::string netdev;
  /// The physical interfaces below that one.
  std::vector<EthernetLink> links;
  bool operator==(const HcaPort&) const = default;
};

struct Hca {
  /// The verbs device name, such as mlx5_0. Where the source has no names, the bus id.
  std::string name;
  /// Empty for a software device.
  std::string bus_id;
  Guid guid{};
  std::vector<HcaPort> ports;
  /// What the HCA calls itself on the fabric, such as "gpu01 HCA-1". Untrusted text.
  std::string description;
  Attachment attachment;
  /// For a virtual function or a subfunction, the bus id of the device that it is part of.
  std::string physical_function;
  /// The bus id of its Data Direct function, through which it reaches GPU memory. Its distances
  /// from the GPUs are then that function's.
  std::string data_direct;
  /// The driver itself named that function.
  bool data_direct_confirmed = false;
  bool operator==(const Hca&) const = default;
};

struct Gpu {
  std::string bus_id;
  /// One entry for each of Inventory::hcas.
  std::vector<PciDistance> distances;
  GpuVendor vendor = GpuVendor::Nvidia;
  /// Such as /dev/nvidia3. Empty where the driver does not say.
  std::string device_file;
  Attachment attachment;
  bool operator==(const Gpu&) const = default;
};

struct NumaNode {
  std::uint32_t number = 0;
  /// Counted as in Attachment.
  std::string cores;
  bool operator==(const NumaNode&) const = default;
};

/// What GPUDirect RDMA needs: either way to register GPU memory. Empty where unknown.
struct GpuDirect {
  std::optional<bool> peer_memory;
  std::optional<bool> dma_buf;
  /// Only root can read ACS settings.
  std::optional<bool> acs_readable;
  bool operator==(const GpuDirect&) const = default;
};

/// Worst last. Unknown is no fault: nvidia-smi was not asked, or gave no usable answer.
enum class NvlinkState : std::uint8_t { Unknown, Sound, Degraded, Unhealthy, Unregistered, Split };

/// What a node's GPUs say of their NVLink fabric.
struct NvlinkReport {
  /// The cluster UUID and the clique, joined by a dot. Empty where there is none or it is unknown.
  std::string domain;
  NvlinkState state = NvlinkState::Unknown;
  /// The rack's serial number. Empty where the GPUs give none.
  std::string chassis;
  /// For people: what is wrong, or why the state is unknown. Untrusted text.
  std::string detail;
  bool operator==(const NvlinkReport&) const = default;
};

struct Inventory {
  /// Slurm's name for the node.
  std::string node;
  /// In the order of Slurm's GPU indices. A GPU that is split by MIG appears once for each
  /// instance.
  std::vector<Gpu> gpus;
  std::vector<Hca> hcas;
  std::vector<NumaNode> numa_nodes;
  GpuDirect gpu_direct;
  NvlinkReport nvlink;
  /// Why lldpd could not be asked about the RoCE ports' neighbors, or empty.
  std::string lldp_problem;
  bool operator==(const Inventory&) const = default;
};

std::string_view to_string(PciDistance distance);
std::string_view to_string(GpuVendor vendor);
/// These three are empty for Unknown.
std::string_view to_string(NvlinkState state);
std::string_view to_string(LinkLayer layer);
std::string_view state_word(PortState state);

/// Whether `name` may stand unquoted in a device list or a path: a letter or digit, then up to 62
/// letters, digits, '_', '-' and '.'.
bool is_device_name(std::string_view name);

/// Whether `text` is a PCI address as sysfs spells it, such as 0000:3b:00.0.
bool is_bus_id(std::string_view text);

/// As in NvlinkReport::domain, with the UUID in small letters. Empty for the UUID of all zeros,
/// which stands for no domain. Throws InputError for what is not a UUID or not a clique's number.
std::string nvlink_domain_id(std::string_view cluster_uuid, std::string_view clique);

/// Whether the two are functions or ports of one card.
bool same_card(const Hca& a, const Hca& b);

/// As NCCL and UCX spell it, such as "mlx5_0:1".
std::string port_name(const Hca& hca, const HcaPort& port);

/// Active, or from a source that does not record the state.
bool is_working(const HcaPort& port);

}  // namespace railyard
