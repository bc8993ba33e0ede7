// The network interfaces below a RoCE port, from sysfs. What cannot be read stays unknown.
#pragma once

#include <string>
#include <vector>

#include "topo/model/inventory.h"

namespace railyard {

/// The physical interfaces that carry the port's traffic, in natural order and without neighbors.
/// It looks through VLANs, bonds and virtual functions. `root` is the folder that holds sys/.
std::vector<EthernetLink> read_ethernet_links(const std::string& root, const Hca& hca,
                                              const HcaPort& port);

}  // namespace railyard
