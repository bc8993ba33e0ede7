// What the kernel shows of the things that GPUDirect RDMA needs.
#pragma once

#include <string>

#include "topo/model/inventory.h"

namespace railyard {

/// Fills in Inventory::gpu_direct and each device's acs_redirects. `root` is the folder that holds
/// sys/ and proc/. What cannot be read stays unknown.
void read_gpu_direct(const std::string& root, Inventory& inventory);

}  // namespace railyard
