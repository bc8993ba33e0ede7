#include "topo/source/node/gpu_driver.h"

#include <algorithm>
#include <cstdint>

#include "topo/base/strings.h"
#include "topo/source/node/kernel_files.h"

namespace railyard {
namespace {

constexpr std::string_view kNvidiaFile = "/dev/nvidia";

/// `prefix` and the number on the labeled line of a file, or empty.
std::string numbered_file(std::string_view prefix, const std::string& path,
                          std::string_view label) {
  const auto minor = parse_number<std::uint16_t>(labeled_value(read_attribute(path), label));
  return minor ? std::string(prefix) + std::to_string(*minor) : "";
}

std::string capability_file(const std::string& folder) {
  return numbered_file("/dev/nvidia-caps/nvidia-cap", folder + "/access", "DeviceFileMinor:");
}

/// One for each compute instance of each GPU instance, in the order of their files, as in Slurm.
std::vector<GpuDevice> mig_instances(const std::string& root, const GpuDevice& gpu) {
  const std::string& file = gpu.files.front();
  const std::string mig =
      root + "/proc/driver/nvidia/capabilities/gpu" + file.substr(kNvidiaFile.size()) + "/mig/";
  std::vector<GpuDevice> instances;
  for (const std::string& gpu_instance : folder_entries(mig)) {
    const std::string folder = mig + gpu_instance + "/";
    for (const std::string& entry : folder_entries(folder)) {
      if (!entry.starts_with("ci")) continue;
      instances.push_back(
          {{file, capability_file(folder), capability_file(folder + entry)}, gpu.bus_id});
    }
  }
  std::ranges::stable_sort(instances, natural_less,
                           [](const GpuDevice& instance) { return instance.files.back(); });
  return instances;
}

}  // namespace

std::string gpu_device_file(const std::string& root, GpuVendor vendor, const std::string& bus_id) {
  if (vendor == GpuVendor::Nvidia) {
    return numbered_file(kNvidiaFile, root + "/proc/driver/nvidia/gpus/" + bus_id + "/information",
                         "Device Minor:");
  }
  for (const std::string& name : folder_entries(pci_folder(root, bus_id) + "/drm")) {
    if (name.starts_with("renderD")) return "/dev/dri/" + name;
  }
  return {};
}

std::vector<GpuDevice> read_gpu_devices(const std::string& root) {
  std::vector<GpuDevice> devices;
  const auto add = [&](GpuVendor vendor, const std::string& listing) {
    for (const std::string& bus_id : folder_entries(root + listing)) {
      const std::string file = is_bus_id(bus_id) ? gpu_device_file(root, vendor, bus_id) : "";
      if (file.empty()) continue;
      const GpuDevice gpu{{file}, bus_id, vendor};
      std::vector<GpuDevice> parts;
      if (vendor == GpuVendor::Nvidia) parts = mig_instances(root, gpu);
      if (parts.empty()) parts = {gpu};
      devices.insert(devices.end(), parts.begin(), parts.end());
    }
  };
  add(GpuVendor::Nvidia, "/proc/driver/nvidia/gpus");
  add(GpuVendor::Amd, "/sys/bus/pci/drivers/amdgpu");
  std::ranges::stable_sort(devices, {}, &GpuDevice::bus_id);
  return devices;
}

}  // namespace railyard
