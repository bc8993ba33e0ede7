// A generated fabric as it would be on Ethernet.
#pragma once

#include <vector>

#include "topo/sim/generate.h"
#include "topo/source/lldp/table.h"

namespace railyard {

struct EthernetSpec {
  /// Each switch sends another chassis id on each port, as NX-OS does.
  bool chassis_per_port = false;
  /// The storage HCAs and their switches stay on InfiniBand.
  bool infiniband_storage = false;
};

struct GeneratedEthernet {
  /// What lldpd would print on each host, and on each switch.
  std::vector<LldpTable> host_tables;
  std::vector<LldpTable> switch_tables;
  /// With RoCE ports and their neighbors.
  std::vector<Inventory> inventories;
  /// What stays on InfiniBand.
  Cabling storage;
};

/// The interface of a node's HCA N is ensNf0np0, counting from 1. Planes become a bond, with
/// ensNf1np1 as its second member. A switch's port N is swpN. A link that is not Active is up, but
/// no LLDP passes. Throws InputError if the adapters do not name their hosts.
GeneratedEthernet to_ethernet(const GeneratedFabric& generated, EthernetSpec spec = {});

}  // namespace railyard
