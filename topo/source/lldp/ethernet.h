// The cabling of Ethernet fabrics, from what hosts and switches hear through LLDP.
#pragma once

#include <span>
#include <string>
#include <unordered_set>
#include <vector>

#include "topo/infer/infer.h"
#include "topo/source/lldp/table.h"

namespace railyard {

struct EthernetScan {
  /// With management networks, which inference tells apart. It is empty if no host is cabled.
  Cabling fabric;
  /// What casts doubt on the fabric without making it unusable, as printable lines.
  std::vector<std::string> warnings;
};

/// Joins `tables` with the neighbors in the input's inventories. One end's word is enough for a
/// cable. A cable of the previous map that nothing confirms or denies stays, and is stale; so are
/// those of the `unreachable` nodes. Takes time about linear in the number of cables. Throws
/// InputError if a host or a switch has two tables.
EthernetScan scan_ethernet(std::span<const LldpTable> tables, const InferInput& input,
                           const std::unordered_set<std::string>& unreachable = {});

/// The names of the switches among the tables' owners and neighbors, as each of them spells it.
std::unordered_set<std::string> lldp_switch_names(std::span<const LldpTable> tables,
                                                  const InferInput& input);

/// Whether a port's or an interface's name is one that systems give, and says nothing of a site.
bool is_usual_port_name(std::string_view name);

}  // namespace railyard
