// Questions about one node's devices.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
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

}  // namespace railyard
