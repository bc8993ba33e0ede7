// What a node says of itself: its GPUs, its HCAs and how they are joined, and the questions asked
// of that.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "topo/model/ids.h"
#include "topo/model/traffic_count.h"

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
  /// On InfiniBand, the kernel's counts, where it has them.
  std::optional<std::uint64_t> symbol_errors;
  std::optional<std::uint64_t> receive_errors;
  std::optional<std::uint64_t> link_downs;
  /// On any link layer, where the driver counts it.
  std::optional<TrafficCount> traffic;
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

inline bool is_working(const HcaPort& port) { return is_usable(port.state); }

/// A RoCE port without GIDs goes by its HCA's.
inline Guid guid_of(const Hca& hca, const HcaPort& port) {
  return port.guid == Guid{} ? hca.guid : port.guid;
}

bool has_link_layer(const Hca& hca, LinkLayer layer);
bool has_link_layer(const Inventory& inventory, LinkLayer layer);

// Questions about one node's devices.

/// PciDistance with one more step. A socket may hold several NUMA nodes, and SYS does not tell
/// whether the path leaves it.
enum class Reach : std::uint8_t { Switch, Switches, HostBridge, NumaNode, Socket, OtherSocket };

/// From `gpu` to inventory.hcas[hca].
Reach reach(const Inventory& inventory, const Gpu& gpu, std::size_t hca);

/// The indices of the GPUs, with only the first MIG instance of each.
std::vector<std::size_t> whole_gpus(const Inventory& inventory);

/// For each of the GPUs, the position of its whole GPU in bus order.
std::vector<std::uint8_t> bus_positions(const Inventory& inventory);

/// Removes the management-only twins of other HCAs, and their distances from `gpus`. A
/// ConnectX-8 shows each port a second time under the same GUID, as an "smi" device with a port for
/// each plane.
void drop_smi_devices(std::vector<Hca>& hcas, std::span<Gpu> gpus = {});

/// Whether `hca` is a virtual function or subfunction of another of `hcas`, whose cable it shares.
/// In a VM the virtual functions are all that there is, and count as HCAs.
bool shares_parents_port(std::span<const Hca> hcas, const Hca& hca);

/// Whether one of a card's several ports is down although the node uses that position on such a
/// card: of the other cards in `hcas` that are like it, at least half have that port working, and
/// every port that works on this card too. Any other port that is down beside a working one is
/// taken as unused.
bool is_lost_port(std::span<const Hca> hcas, const Hca& hca, const HcaPort& port);

// Questions about a node's RoCE ports.

/// A physical interface, and the RDMA port through which jobs use it.
struct RoceCable {
  const Hca* hca = nullptr;
  const HcaPort* port = nullptr;
  const EthernetLink* link = nullptr;
  /// The port's number. The cables of a bond count on from it, as the planes of one port do.
  std::uint16_t number = 1;

  Guid guid() const { return guid_of(*hca, *port); }
};

/// Each physical interface once. Of several RDMA ports on one, that with GIDs is taken, and then a
/// physical function before a virtual one.
std::vector<RoceCable> roce_cables(const Inventory& inventory);

bool has_ethernet_links(const Inventory& inventory);

/// Stands in for the GUID of a port that is known only by its host's and its interface's names.
Guid interface_guid(std::string_view host, std::string_view netdev);

/// The verbs device that a description's word most likely stands for. OFED's start-up script calls
/// mlx5_N "HCA-(N+1)"; any other word is returned as it is.
std::string device_name(std::string_view described);

// A GPU as Slurm hands it out: a whole one, a MIG instance, or a partition of an AMD GPU.

struct GpuDevice {
  /// What a task must be able to open to use it. Never empty. The MIG instances of one GPU all
  /// start with that GPU's file.
  std::vector<std::string> files;
  /// Empty where the driver does not know the files.
  std::string bus_id;
  GpuVendor vendor = GpuVendor::Nvidia;
  /// As Slurm spells it, such as "nvidia_h100_80gb_hbm3". Empty where only the vendor's library
  /// knows what Slurm calls it, as for a MIG instance.
  std::string model;
  bool operator==(const GpuDevice&) const = default;
};

// An admin's own list of a node's HCAs, as railyard.conf gives it.

/// Leaves a GPU to the matching.
inline constexpr std::string_view kAutomaticHca = "auto";

struct PairingOverride {
  /// Sorted and in lower case. Empty for every node.
  std::vector<std::string> nodes;
  /// By GPU index: "mlx5_0", "mlx5_0:2", a bus id, or kAutomaticHca. In LocalRails, '+' may join
  /// several.
  std::vector<std::string> hcas;
  bool operator==(const PairingOverride&) const = default;
};

/// Reads "[HOSTLIST/]HCA,HCA,...". Throws InputError that says what was expected.
PairingOverride parse_pairing_override(std::string_view text, bool several_each = false);

/// The line's entries by Slurm's GPU index. `positions` has, for each index, the position of its
/// whole GPU. On a node with MIG, a line with an entry for each whole GPU serves their instances.
std::vector<std::string> entries_by_index(const PairingOverride& line,
                                          const std::vector<std::uint8_t>& positions);

/// The last of `overrides` that covers `node`, or null.
const PairingOverride* override_for(std::span<const PairingOverride> overrides,
                                    std::string_view node);

/// Whether an entry of PairingOverride::hcas means this port. A bare name means any port.
bool names_port(std::string_view entry, const Hca& hca, const HcaPort& port);

}  // namespace railyard
