// A ConnectX-8 on a GB300 tray reaches GPU memory through a second PCI function, which sits on the
// GPU's own PCIe switch and is no RDMA device. NCCL pairs GPUs and HCAs by that function.
#pragma once

#include <string>
#include <vector>

#include "topo/source/node/pci_tree.h"

namespace railyard {

/// Gives each HCA its Data Direct function among the devices of `tree`. The mlx5 driver is asked
/// first, as NCCL does. Failing that, the two are matched by their product data, as rdma-core's
/// rdma_topo does; only root can read those. Nothing here fails.
void find_data_direct(const std::string& root, const PciTree& tree, std::vector<Hca>& hcas);

}  // namespace railyard
