#pragma once

#include <span>
#include <string>

#include "topo/infer/affinity.h"

namespace railyard {

/// The matrix of distances with each GPU's pairing, then the ports, then the findings.
std::string inventory_table(const Inventory& inventory, std::span<const PortRef> compute,
                            const Pairing& pairing);

}  // namespace railyard
