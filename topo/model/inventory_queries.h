// Questions about one node's devices.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "topo/model/inventory.h"

namespace railyard {

/// PciDistance with one more step. A socket may hold several NUMA nodes, and SYS does not tell
/// whether the path leaves it.
enum class Reach : std::uint8_t { Switch, Switches, HostBridge, NumaNode, Socket, OtherSocket };

/// From `gpu` to inventory.hcas[hca].
Reach reach(const Inventory& inventory, const Gpu& gpu, std::size_t hca);

/// The indices of the GPUs, with only the first MIG instance of each.
std::vector<std::size_t> whole_gpus(const Inventory& inventory);

/// For each of the GPUs, the position of its whole GPU in bus order.
std::vector<std::uint8_t> bus_positions(const Inventory& inventory);

/// Whether `hca` is the management-only twin of another of `hcas`. A ConnectX-8 shows each port a
/// second time under the same GUID, as an "smi" device with a port for each plane.
bool is_smi_device(std::span<const Hca> hcas, const Hca& hca);

/// Removes those from `hcas`, or from an inventory and its distances.
void drop_smi_devices(std::vector<Hca>& hcas);
void drop_smi_devices(Inventory& inventory);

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

  Guid guid() const { return port->guid == Guid{} ? hca->guid : port->guid; }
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

}  // namespace railyard
