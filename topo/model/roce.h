// Questions about a node's RoCE ports.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "topo/model/inventory.h"

namespace railyard {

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

}  // namespace railyard
