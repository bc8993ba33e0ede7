#include <algorithm>

#include "topo/infer/compute.h"
#include "topo/model/inventory_queries.h"

namespace railyard::inference {
namespace {

std::size_t position_in(const Inventory& inventory, const Hca& hca) {
  return &hca - inventory.hcas.data();
}

/// No GPU has this HCA among its nearest. One PCIe switch or several make no difference.
bool serves_no_gpu(const Inventory& inventory, const Hca& hca, bool ethernet) {
  const auto usable = [&](const Hca& other) {
    return std::ranges::any_of(other.ports, [&](const HcaPort& port) {
      return (port.link_layer == LinkLayer::Ethernet) == ethernet;
    });
  };
  const std::size_t own = position_in(inventory, hca);
  return std::ranges::all_of(inventory.gpus, [&](const Gpu& gpu) {
    if (gpu.distances[own] <= PciDistance::PXB) return false;
    for (std::size_t other = 0; other < inventory.hcas.size(); ++other) {
      if (gpu.distances[other] < gpu.distances[own] && usable(inventory.hcas[other])) return true;
    }
    return false;
  });
}

/// A virtual bridge can put all GPUs nearest to one HCA. The others are still theirs if they are in
/// the same subnet and there is one for each GPU, or they divide the GPUs and share a host bridge.
bool shares_ports_among_gpus(const Host& host, const Wiring& wiring) {
  const Inventory& inventory = *host.inventory;
  const bool one_each = inventory.gpus.size() == host.ports.size();
  const auto fits = [&](const HostPort& port) {
    if (wiring[port.leaf].subnet != wiring[host.ports.front().leaf].subnet) return false;
    if (one_each || port.inventoried == nullptr) return true;
    return std::ranges::any_of(inventory.gpus, [&](const Gpu& gpu) {
      return gpu.distances[position_in(inventory, *port.inventoried)] <= PciDistance::PHB;
    });
  };
  return inventory.gpus.size() % host.ports.size() == 0 && std::ranges::all_of(host.ports, fits);
}

bool is_paired_by_hand(const PairingOverride* pairing, const HostPort& port) {
  return pairing != nullptr && std::ranges::any_of(pairing->hcas, [&](const std::string& entry) {
           return names_port(entry, *port.inventoried, {.number = port.hca_port});
         });
}

/// A leaf and a device name.
using DeviceSeat = std::pair<std::uint32_t, std::string>;

DeviceSeat device_seat(const HostPort& port) { return {port.leaf, device_name(port.hca)}; }

/// For each seat, the nodes on which it is far from the GPUs, less those on which it is near.
std::map<DeviceSeat, int> vote_on_seats(const std::vector<Host>& hosts, const Wiring& wiring,
                                        const InferSettings& settings) {
  std::map<DeviceSeat, int> far_lead;
  for (const Host& host : hosts) {
    if (!host.has_gpus()) continue;
    const bool all_serve = shares_ports_among_gpus(host, wiring);
    const PairingOverride* pairing = override_for(settings.pairing_overrides, host.name);
    const auto is_far = [&](const HostPort& port) {
      return !all_serve && port.inventoried != nullptr && !is_paired_by_hand(pairing, port) &&
             serves_no_gpu(*host.inventory, *port.inventoried, host.ethernet);
    };
    // Then the HCAs beside its GPUs are not the cabled ones.
    if (std::ranges::all_of(host.ports, is_far)) continue;
    for (const HostPort& port : host.ports) far_lead[device_seat(port)] += is_far(port) ? 1 : -1;
  }
  return far_lead;
}

}  // namespace

// The nodes on a leaf vote, so that one HCA in the wrong slot is still a rail. A subnet in which
// every vote goes against is dropped whole, with its storage servers.
void drop_far_from_gpus(std::vector<Host>& hosts, const Wiring& wiring,
                        const InferSettings& settings) {
  std::map<DeviceSeat, int> far_seats = vote_on_seats(hosts, wiring, settings);
  std::map<std::uint32_t, bool> all_far;
  for (const auto& [seat, lead] : far_seats) {
    bool& so_far = all_far.try_emplace(wiring[seat.first].subnet, true).first->second;
    so_far = so_far && lead > 0;
  }
  std::erase_if(far_seats, [](const auto& entry) { return entry.second <= 0; });
  if (far_seats.empty()) return;
  drop_ports(hosts, [&](const HostPort& port) {
    return all_far[wiring[port.leaf].subnet] || far_seats.contains(device_seat(port));
  });
}

}  // namespace railyard::inference
