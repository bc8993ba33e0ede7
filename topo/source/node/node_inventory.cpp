#include "topo/source/node/node_inventory.h"

#include <dlfcn.h>
#include <endian.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <infiniband/verbs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/model/inventory.h"
#include "topo/source/node/hwloc_tree.h"
#include "topo/source/node/nccl_topology.h"
#include "topo/source/node/sysfs.h"

namespace railyard {
namespace {

// A ConnectX-8 on a GB300 tray reaches GPU memory through a second PCI function, which sits on the
// GPU's own PCIe switch and is no RDMA device. NCCL pairs GPUs and HCAs by that function.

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

/// Gives each HCA its Data Direct function among the devices of `tree`. The mlx5 driver is asked
/// first, as NCCL does. Failing that, the two are matched by their product data, as rdma-core's
/// rdma_topo does; only root can read those. Nothing here fails.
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

// What the kernel shows of the things that GPUDirect RDMA needs.

/// Empty past the end, which for all but root comes after 64 bytes.
std::optional<std::uint32_t> config_word(const std::string& path, std::uint32_t offset) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return std::nullopt;
  std::uint32_t word = 0;
  const bool whole = pread(file, &word, sizeof word, offset) == sizeof word;
  close(file);
  return whole ? std::optional(le32toh(word)) : std::nullopt;
}

/// Whether a bridge sends peer-to-peer traffic up to the CPU. Empty where that cannot be read.
std::optional<bool> redirects_peers(const std::string& config) {
  constexpr std::uint32_t kFirstPrivileged = 0x40;
  constexpr std::uint32_t kFirstExtended = 0x100;
  constexpr std::uint32_t kAcsCapability = 0x000d;
  // Request redirect, completion redirect and egress control: the bits that Linux's p2pdma tests.
  constexpr std::uint32_t kRedirectBits = 0x04 | 0x08 | 0x20;
  // As many as fit, so that a chain with a loop ends.
  constexpr int kMostCapabilities = 480;
  if (!config_word(config, kFirstPrivileged)) return std::nullopt;
  std::uint32_t offset = kFirstExtended;
  for (int seen = 0; seen < kMostCapabilities && offset >= kFirstExtended; ++seen) {
    const std::uint32_t header = config_word(config, offset).value_or(0);
    if ((header & 0xffff) == kAcsCapability) {
      return ((config_word(config, offset + 4).value_or(0) >> 16) & kRedirectBits) != 0;
    }
    offset = (header >> 20) & ~3U;
  }
  return false;
}

/// False if a bridge could not be read.
bool read_acs(const std::string& root, const std::string& bus_id, Attachment& attachment) {
  if (bus_id.empty()) return true;
  const std::vector<std::string> path = bus_ids_in(link_target(pci_folder(root, bus_id)));
  bool readable = true;
  // The first is a root port, whose traffic passes the CPU anyway. The last is the device.
  for (std::size_t i = 1; i + 1 < path.size(); ++i) {
    const std::optional<bool> redirects = redirects_peers(pci_folder(root, path[i]) + "/config");
    readable = readable && redirects.has_value();
    if (redirects.value_or(false)) attachment.acs_redirects.push_back(path[i]);
  }
  return readable;
}

/// The files that NCCL looks for. Amazon's EFA driver reaches GPU memory by a way of its own.
std::optional<bool> has_peer_memory(const std::string& root) {
  const auto exists = [&](const char* path) { return access((root + path).c_str(), F_OK) == 0; };
  constexpr std::array kSigns = {"/sys/module/nvidia_peermem", "/sys/kernel/mm/memory_peers/nv_mem",
                                 "/sys/kernel/mm/memory_peers/nv_mem_nc"};
  if (std::ranges::any_of(kSigns, exists)) return true;
  return exists("/sys/module/efa") ? std::nullopt : std::optional(false);
}

/// RDMA has taken dma-buf memory since Linux 5.12. Red Hat adds features to older kernels.
std::optional<bool> kernel_has_dma_buf(const std::string& release) {
  const auto parts = split(release, ".-");
  if (parts.size() < 2) return std::nullopt;
  const auto major = parse_number<int>(parts[0]);
  const auto minor = parse_number<int>(parts[1]);
  if (!major || !minor) return std::nullopt;
  if (std::pair(*major, *minor) >= std::pair(5, 12)) return true;
  return release.find(".el8") == release.npos ? std::optional(false) : std::nullopt;
}

/// Only NVIDIA's open kernel module exports GPU memory as dma-buf.
std::optional<bool> has_dma_buf(const std::string& root) {
  const std::string driver = read_attribute(root + "/proc/driver/nvidia/version");
  if (!driver.empty() && driver.find("Open Kernel Module") == driver.npos) return false;
  const auto kernel = kernel_has_dma_buf(read_attribute(root + "/proc/sys/kernel/osrelease"));
  return driver.empty() && kernel.value_or(true) ? std::nullopt : kernel;
}

/// Fills in Inventory::gpu_direct and each device's acs_redirects. `root` is the folder that holds
/// sys/ and proc/. What cannot be read stays unknown.
void read_gpu_direct(const std::string& root, Inventory& inventory) {
  GpuDirect& support = inventory.gpu_direct;
  bool readable = true;
  for (Gpu& gpu : inventory.gpus) readable = read_acs(root, gpu.bus_id, gpu.attachment) && readable;
  for (Hca& hca : inventory.hcas) readable = read_acs(root, hca.bus_id, hca.attachment) && readable;
  support.acs_readable = readable;
  // AMD's driver registers its memory without a trace in sysfs.
  if (std::ranges::count(inventory.gpus, GpuVendor::Nvidia, &Gpu::vendor) == 0) return;
  support.peer_memory = has_peer_memory(root);
  support.dma_buf = has_dma_buf(root);
}

}  // namespace

PciTree parse_topology_xml(std::string_view text, const std::string& origin) {
  const XmlElement root = parse_xml(text, origin);
  if (root.name == "topology") return read_hwloc_xml(root);
  if (root.name == "system") return read_nccl_topology(root);
  throw InputError(fmt::format("{}: <{}> starts neither hwloc XML nor an NCCL topology file",
                               root.place, printable(root.name)));
}

Inventory described_inventory(const PciTree& tree) {
  return build_inventory(tree, listed_hcas(tree));
}

Inventory read_inventory(const std::string& root, const std::optional<PciTree>& vendor) {
  const std::string sys = (root == "/" ? "" : root) + "/sys";
  if (access((sys + "/.").c_str(), R_OK) != 0) {
    throw InputError(fmt::format("{}: {}", sys, std::strerror(errno)));
  }
  PciTree tree = vendor.value_or(PciTree{});
  if (!vendor || access((sys + "/devices/system/cpu").c_str(), F_OK) == 0) {
    tree = read_hwloc_machine(root);
    if (vendor) overlay_positions(tree, *vendor);
  }
  std::vector<Hca> hcas = read_hcas(root);
  find_data_direct(root, tree, hcas);
  Inventory inventory = build_inventory(tree, std::move(hcas));
  for (Gpu& gpu : inventory.gpus) read_gpu_details(root, gpu);
  for (Hca& hca : inventory.hcas) read_hca_details(root, hca);
  read_gpu_direct(root, inventory);
  return inventory;
}

}  // namespace railyard
