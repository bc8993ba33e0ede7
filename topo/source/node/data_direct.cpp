#include "topo/source/node/data_direct.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <climits>
#include <map>
#include <memory>

#include "topo/source/node/kernel_files.h"

namespace railyard {
namespace {

constexpr std::uint16_t kMellanoxVendorId = 0x15b3;
constexpr std::uint16_t kDataDirectDeviceId = 0x2100;

/// By the HCA's folder in sysfs. The call is looked up, since it came only with rdma-core 54.
std::map<std::string, std::string> functions_by_driver() {
  std::map<std::string, std::string> functions;
  const std::unique_ptr<void, int (*)(void*)> mlx5(dlopen("libmlx5.so.1", RTLD_NOW | RTLD_NODELETE),
                                                   dlclose);
  const auto path_of = reinterpret_cast<int (*)(ibv_context*, char*, std::size_t)>(
      mlx5 ? dlsym(mlx5.get(), "mlx5dv_get_data_direct_sysfs_path") : nullptr);
  if (path_of == nullptr) return functions;
  int count = 0;
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> devices(ibv_get_device_list(&count),
                                                                     ibv_free_device_list);
  for (int i = 0; devices && i < count; ++i) {
    ibv_device* device = devices.get()[i];
    const std::unique_ptr<ibv_context, int (*)(ibv_context*)> context(ibv_open_device(device),
                                                                      ibv_close_device);
    std::array<char, PATH_MAX> path{};
    if (!context || path_of(context.get(), path.data(), path.size() - 1) != 0) continue;
    const std::vector<std::string> bus_ids = bus_ids_in(path.data());
    if (!bus_ids.empty()) functions[device->ibdev_path] = bus_ids.back();
  }
  return functions;
}

/// The keyword V3 of a device's vital product data, which holds its chip's UUID.
std::string chip_uuid(const std::string& root, const std::string& bus_id) {
  constexpr std::uint8_t kLargeResource = 0x80;
  constexpr std::uint8_t kReadOnlyFields = 0x90;
  // A tag and two bytes of length for a resource; two letters and one byte for a field.
  constexpr std::size_t kHeader = 3;
  const std::string data = read_attribute(pci_folder(root, bus_id) + "/vpd");
  const auto byte = [&](std::size_t at) { return static_cast<std::uint8_t>(data[at]); };
  for (std::size_t at = 0; at + kHeader <= data.size() && (byte(at) & kLargeResource) != 0;) {
    const std::size_t end = std::min(data.size(), at + kHeader + byte(at + 1) + 256 * byte(at + 2));
    for (std::size_t field = at + kHeader; byte(at) == kReadOnlyFields && field + kHeader <= end;
         field += kHeader + byte(field + 2)) {
      if (data.compare(field, 2, "V3") == 0) return data.substr(field + kHeader, byte(field + 2));
    }
    at = end;
  }
  return {};
}

}  // namespace

void find_data_direct(const std::string& root, const PciTree& tree, std::vector<Hca>& hcas) {
  std::map<std::string, std::string> uuids;
  for (const PciDevice& device : tree.devices) {
    if (device.vendor_id == kMellanoxVendorId && device.device_id == kDataDirectDeviceId) {
      uuids[device.bus_id] = chip_uuid(root, device.bus_id);
    }
  }
  if (uuids.empty()) return;
  std::map<std::string, std::string> told = functions_by_driver();
  for (Hca& hca : hcas) {
    const std::string& named =
        told[(root == "/" ? "" : root) + "/sys/class/infiniband/" + hca.name];
    hca.data_direct_confirmed = uuids.contains(named);
    if (hca.data_direct_confirmed) hca.data_direct = named;
  }
  if (std::ranges::any_of(hcas, &Hca::data_direct_confirmed)) return;
  for (Hca& hca : hcas) {
    const std::string own = chip_uuid(root, hca.bus_id);
    const auto is_own = [&](const auto& function) { return function.second == own; };
    if (!own.empty() && std::ranges::count_if(uuids, is_own) == 1) {
      hca.data_direct = std::ranges::find_if(uuids, is_own)->first;
    }
  }
}

}  // namespace railyard
