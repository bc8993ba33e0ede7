#include "topo/model/roce.h"

#include <algorithm>

#include "topo/model/node_index.h"

namespace railyard {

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

}  // namespace railyard
