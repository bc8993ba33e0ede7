// What the GPU drivers say of their device files. No GPU is opened, since that can take seconds.
// `root` is the folder that holds sys/ and proc/. Nothing here fails.
#pragma once

#include <string>
#include <vector>

#include "topo/model/inventory.h"

namespace railyard {

/// Such as /dev/nvidia3 or /dev/dri/renderD128. Empty where the driver does not say.
std::string gpu_device_file(const std::string& root, GpuVendor vendor, const std::string& bus_id);

/// The GPUs that a driver has, in bus order. One that is split appears as its MIG instances
/// or its partitions.
std::vector<GpuDevice> read_gpu_devices(const std::string& root);

}  // namespace railyard
