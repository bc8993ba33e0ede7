#pragma once

#include <span>
#include <vector>

#include "topo/infer/affinity.h"

namespace railyard {

/// GPUs with no near HCA, what disables GPUDirect RDMA, and PCIe links of GPUs and compute HCAs
/// that are below their capability.
std::vector<Finding> attachment_findings(const Inventory& inventory,
                                         std::span<const PortRef> compute);

}  // namespace railyard
