#include "topo/model/inventory_queries.h"

#include <algorithm>
#include <set>
#include <utility>

#include "topo/base/strings.h"
#include "topo/model/node_index.h"

namespace railyard {
namespace {

bool looks_like_smi(const Hca& hca) {
  if (hca.name.starts_with("smi")) return true;
  return hca.ports.size() > 1 && std::ranges::all_of(hca.ports, [&](const HcaPort& port) {
           return port.link_layer == LinkLayer::InfiniBand && port.guid != Guid{} &&
                  port.guid == hca.ports.front().guid;
         });
}

bool share_a_port_guid(const Hca& a, const Hca& b) {
  return std::ranges::any_of(a.ports, [&](const HcaPort& port) {
    return port.guid != Guid{} && std::ranges::count(b.ports, port.guid, &HcaPort::guid) > 0;
  });
}

/// A PCI function's digit and a port number.
using CardPosition = std::pair<char, std::uint16_t>;

CardPosition position_on_card(const Hca& hca, const HcaPort& port) {
  return {hca.bus_id.empty() ? '0' : hca.bus_id.back(), port.number};
}

struct CardPorts {
  std::size_t count = 0;
  std::set<CardPosition> working;
  LinkLayer link_layer = LinkLayer::Unknown;
  double gbps = 0;
};

CardPorts ports_of_card(std::span<const Hca> hcas, const Hca& member) {
  CardPorts card;
  for (const Hca& hca : hcas) {
    if (!same_card(hca, member) || shares_parents_port(hcas, hca)) continue;
    card.count += hca.ports.size();
    for (const HcaPort& port : hca.ports) {
      if (!is_working(port)) continue;
      card.working.insert(position_on_card(hca, port));
      card.link_layer = port.link_layer;
      card.gbps = std::max(card.gbps, port.gbps);
    }
  }
  return card;
}

}  // namespace

Reach reach(const Inventory& inventory, const Gpu& gpu, std::size_t hca) {
  const PciDistance distance = gpu.distances[hca];
  if (distance != PciDistance::SYS) return static_cast<Reach>(distance);
  const std::string& socket = gpu.attachment.cores;
  const bool same_socket = !socket.empty() && socket == inventory.hcas[hca].attachment.cores;
  return same_socket ? Reach::Socket : Reach::OtherSocket;
}

std::vector<std::size_t> whole_gpus(const Inventory& inventory) {
  const std::vector<Gpu>& gpus = inventory.gpus;
  std::vector<std::size_t> whole;
  for (std::size_t gpu = 0; gpu < gpus.size(); ++gpu) {
    const auto first = std::ranges::find(gpus, gpus[gpu].bus_id, &Gpu::bus_id);
    if (gpus[gpu].bus_id.empty() || &*first == &gpus[gpu]) whole.push_back(gpu);
  }
  return whole;
}

std::vector<std::uint8_t> bus_positions(const Inventory& inventory) {
  const std::vector<std::size_t> whole = whole_gpus(inventory);
  std::vector<std::uint8_t> positions;
  positions.reserve(inventory.gpus.size());
  for (const Gpu& gpu : inventory.gpus) {
    positions.push_back(std::ranges::count_if(
        whole, [&](std::size_t other) { return inventory.gpus[other].bus_id < gpu.bus_id; }));
  }
  return positions;
}

bool is_smi_device(std::span<const Hca> hcas, const Hca& hca) {
  return looks_like_smi(hca) && std::ranges::any_of(hcas, [&](const Hca& other) {
           const bool same_function = !hca.bus_id.empty() && hca.bus_id == other.bus_id;
           return !looks_like_smi(other) && (same_function || share_a_port_guid(hca, other));
         });
}

void drop_smi_devices(std::vector<Hca>& hcas) {
  for (std::size_t i = hcas.size(); i-- > 0;) {
    if (is_smi_device(hcas, hcas[i])) hcas.erase(hcas.begin() + i);
  }
}

void drop_smi_devices(Inventory& inventory) {
  for (std::size_t i = inventory.hcas.size(); i-- > 0;) {
    if (!is_smi_device(inventory.hcas, inventory.hcas[i])) continue;
    inventory.hcas.erase(inventory.hcas.begin() + i);
    for (Gpu& gpu : inventory.gpus) gpu.distances.erase(gpu.distances.begin() + i);
  }
}

bool shares_parents_port(std::span<const Hca> hcas, const Hca& hca) {
  return !hca.physical_function.empty() && std::ranges::any_of(hcas, [&](const Hca& other) {
    return other.bus_id == hca.physical_function && other.physical_function.empty();
  });
}

bool is_lost_port(std::span<const Hca> hcas, const Hca& hca, const HcaPort& port) {
  if (is_working(port)) return false;
  const CardPorts own = ports_of_card(hcas, hca);
  if (own.count == 1) return false;
  std::size_t alike = 0;
  std::size_t using_it = 0;
  for (const Hca& other : hcas) {
    if (same_card(other, hca) || shares_parents_port(hcas, other)) continue;
    const CardPorts card = ports_of_card(hcas, other);
    if (card.count != own.count || card.working.empty()) continue;
    if (!own.working.empty() && (card.link_layer != own.link_layer || card.gbps != own.gbps)) {
      continue;
    }
    ++alike;
    if (card.working.contains(position_on_card(hca, port)) &&
        std::ranges::includes(card.working, own.working)) {
      ++using_it;
    }
  }
  return using_it > 0 && 2 * using_it >= alike;
}

std::vector<RoceCable> roce_cables(const Inventory& inventory) {
  const auto merit = [](const RoceCable& cable) {
    return std::pair(!cable.port->netdev.empty(), cable.hca->physical_function.empty());
  };
  std::vector<RoceCable> cables;
  for (const Hca& hca : inventory.hcas) {
    for (const HcaPort& port : hca.ports) {
      std::uint16_t number = port.number;
      for (const EthernetLink& link : port.links) {
        const RoceCable cable{&hca, &port, &link, number++};
        const auto rival = std::ranges::find(
            cables, link.netdev, [](const RoceCable& one) -> auto& { return one.link->netdev; });
        if (rival == cables.end()) {
          cables.push_back(cable);
        } else if (merit(*rival) < merit(cable)) {
          *rival = cable;
        }
      }
    }
  }
  return cables;
}

bool has_ethernet_links(const Inventory& inventory) {
  return std::ranges::any_of(inventory.hcas, [](const Hca& hca) {
    return std::ranges::any_of(hca.ports, [](const HcaPort& port) { return !port.links.empty(); });
  });
}

Guid interface_guid(std::string_view host, std::string_view netdev) {
  return guid_for_name(short_host_name(host).append("/").append(netdev));
}

std::string device_name(std::string_view described) {
  constexpr std::string_view kPrefix = "HCA-";
  if (described.starts_with(kPrefix)) {
    const auto number = parse_number<unsigned>(described.substr(kPrefix.size()));
    if (number && *number > 0) return "mlx5_" + std::to_string(*number - 1);
  }
  return std::string(described);
}

}  // namespace railyard
