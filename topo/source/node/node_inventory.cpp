#include "topo/source/node/node_inventory.h"

#include <dlfcn.h>
#include <endian.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <hwloc.h>
#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>
#include <memory>
#include <utility>

#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/strings.h"
#include "topo/source/node/sysfs.h"

namespace railyard {
namespace {

/// hwloc finds the machine, and hands it over in the form in which it saves one.
PciTree read_hwloc_machine(const std::string& root) {
  // A launcher may point these at a topology that has no devices in it.
  unsetenv("HWLOC_XMLFILE");
  unsetenv("HWLOC_SYNTHETIC");
  if (root == "/") {
    unsetenv("HWLOC_FSROOT");
  } else {
    setenv("HWLOC_FSROOT", root.c_str(), 1);
  }
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) throw std::bad_alloc();
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(topology,
                                                                          hwloc_topology_destroy);
  hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
  // To hwloc, a Data Direct function is not important.
  hwloc_topology_set_type_filter(topology, HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_ALL);
  // slurmd leaves these out too. They would be most of what is read, saved and parsed.
  for (const hwloc_obj_type_t cache : {HWLOC_OBJ_L1CACHE, HWLOC_OBJ_L2CACHE}) {
    hwloc_topology_set_type_filter(topology, cache, HWLOC_TYPE_FILTER_KEEP_NONE);
  }
  // Inside a job's cgroup, the cores must still have the numbers that slurmd gives them.
  hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  // The GPU libraries' backends would wake the GPUs, and add nothing that is used here.
  for (const char* backend : {"nvml", "cuda", "opencl", "rsmi", "levelzero", "gl"}) {
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, backend);
  }
  char* xml = nullptr;
  int length = 0;
  if (hwloc_topology_load(topology) != 0 ||
      hwloc_topology_export_xmlbuffer(topology, &xml, &length, 0) != 0) {
    throw InputError("hwloc cannot read the machine under " + root);
  }
  const std::string text = xml;
  hwloc_free_xmlbuffer(topology, xml);
  return parse_topology_xml(text, "hwloc");
}

PciDistance pci_distance(const PciPosition& a, const PciPosition& b) {
  const auto [below_a, below_b] = std::ranges::mismatch(a.bridges, b.bridges);
  if (below_a != a.bridges.begin()) {
    const bool one_switch = a.bridges.end() - below_a <= 1 && b.bridges.end() - below_b <= 1;
    return one_switch ? PciDistance::PIX : PciDistance::PXB;
  }
  if (!a.host_bridge.empty() && a.host_bridge == b.host_bridge) return PciDistance::PHB;
  const bool shared = std::ranges::find_first_of(a.numa_nodes, b.numa_nodes) != a.numa_nodes.end();
  return shared ? PciDistance::NODE : PciDistance::SYS;
}

/// A vendor's file that lists only one of the two cannot part them from a switch that they share.
PciDistance device_distance(const PciDevice& a, const PciDevice& b) {
  if (a.shown_at.has_value() != b.shown_at.has_value()) {
    const PciDistance shown =
        pci_distance(a.shown_at.value_or(a.position), b.shown_at.value_or(b.position));
    if (shown <= PciDistance::PXB) return shown;
  }
  return pci_distance(a.position, b.position);
}

/// The tree's GPUs, and `hcas` at the places of their bus ids.
Inventory build_inventory(const PciTree& tree, std::vector<Hca> hcas) {
  Inventory inventory{.hcas = std::move(hcas), .numa_nodes = tree.numa_nodes};
  std::vector<const PciDevice*> adapters;
  for (Hca& hca : inventory.hcas) {
    const PciDevice* own = tree.find(hca.bus_id);
    if (own != nullptr) hca.attachment = own->attachment;
    adapters.push_back(own && !hca.data_direct.empty() ? tree.find(hca.data_direct) : own);
  }
  for (const PciDevice& device : tree.devices) {
    const auto vendor = gpu_vendor(device);
    if (!vendor) continue;
    if (inventory.gpus.size() == kMaxGpusPerNode) {
      throw InputError(fmt::format("the node has more than {} GPUs", kMaxGpusPerNode));
    }
    Gpu gpu{.bus_id = device.bus_id, .vendor = *vendor, .attachment = device.attachment};
    for (const PciDevice* adapter : adapters) {
      gpu.distances.push_back(adapter ? device_distance(device, *adapter) : PciDistance::SYS);
    }
    inventory.gpus.push_back(std::move(gpu));
  }
  std::ranges::sort(inventory.gpus, {}, &Gpu::bus_id);
  return inventory;
}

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
  const OpenFile file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::uint32_t word = 0;
  const bool whole = pread(file.fd(), &word, sizeof word, offset) == sizeof word;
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

/// Adds what the kernel says of a GPU's or an HCA's link, and of the switches above it.
void read_attachment(const std::string& root, const std::string& bus_id, Attachment& attachment,
                     GpuDirect& support) {
  if (bus_id.empty()) return;
  const PcieLink current = read_pcie_link(pci_folder(root, bus_id) + "/current");
  if (current != PcieLink{}) attachment.link = current;
  attachment.capability = read_pcie_capability(root, bus_id);
  const std::vector<std::string> path = linked_bus_ids(pci_folder(root, bus_id));
  // The first is a root port, whose traffic passes the CPU anyway. The last is the device.
  for (std::size_t i = 1; i + 1 < path.size(); ++i) {
    const std::optional<bool> redirects = redirects_peers(pci_folder(root, path[i]) + "/config");
    if (!redirects) support.acs_readable = false;
    if (redirects.value_or(false)) attachment.acs_redirects.push_back(path[i]);
  }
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

}  // namespace

const PciDevice* PciTree::find(std::string_view bus_id) const {
  const auto device = std::ranges::find(devices, bus_id, &PciDevice::bus_id);
  return device == devices.end() ? nullptr : &*device;
}

void overlay_positions(PciTree& machine, const PciTree& described) {
  const auto is_listed_gpu = [&](const PciDevice& device) {
    return gpu_vendor(device) && described.find(device.bus_id) != nullptr;
  };
  if (std::ranges::none_of(machine.devices, is_listed_gpu)) return;
  for (PciDevice& device : machine.devices) {
    const PciDevice* listed = described.find(device.bus_id);
    if (listed == nullptr) continue;
    device.shown_at = std::exchange(device.position, listed->position);
    device.attachment.numa_node = listed->attachment.numa_node;
    if (listed->position.numa_nodes.empty()) continue;
    const auto cores = machine.socket_cores.find(listed->position.numa_nodes.front());
    if (cores != machine.socket_cores.end()) device.attachment.cores = cores->second;
  }
}

Inventory described_inventory(const PciTree& tree) {
  std::vector<Hca> hcas;
  for (const PciDevice& device : tree.devices) {
    hcas.insert(hcas.end(), device.hcas.begin(), device.hcas.end());
  }
  std::ranges::sort(hcas, natural_less, &Hca::name);
  drop_smi_devices(hcas);
  return build_inventory(tree, std::move(hcas));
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
  GpuDirect& support = inventory.gpu_direct;
  support.acs_readable = true;
  for (Gpu& gpu : inventory.gpus) {
    read_attachment(root, gpu.bus_id, gpu.attachment, support);
    gpu.device_file = gpu_device_file(root, gpu.vendor, gpu.bus_id);
  }
  for (Hca& hca : inventory.hcas) {
    read_attachment(root, hca.bus_id, hca.attachment, support);
    read_hca_details(root, hca);
  }
  // AMD's driver registers its memory without a trace in sysfs.
  if (std::ranges::count(inventory.gpus, GpuVendor::Nvidia, &Gpu::vendor) > 0) {
    support.peer_memory = has_peer_memory(root);
    support.dma_buf = has_dma_buf(root);
  }
  return inventory;
}

}  // namespace railyard
