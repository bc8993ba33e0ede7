#include "daemon/probe/devices.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <endian.h>
#include <fmt/core.h>
#include <ifaddrs.h>
#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <span>
#include <stdexcept>
#include <tuple>

#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/source/node/sysfs.h"

namespace railyard {
namespace {

// As NCCL reads it: in C's notation, with anything after it, and with -1 for the default.
std::optional<long> number_setting(const LibrarySettings& nccl, const char* name, long most) {
  const std::string text = setting_in(nccl, name);
  char* end = nullptr;
  const long number = std::strtol(text.c_str(), &end, 0);
  if (text.empty() || number < 0) return std::nullopt;
  if (end != text.c_str() && number <= most) return number;
  const std::string& file = nccl.find(name)->second.file;
  throw InputError(printable(fmt::format("{}{}{}={}: expected a number from 0 to {}", file,
                                         file.empty() ? "" : ": ", name, text, most)));
}

// NCCL ignores a range that is malformed, or not of the family.
void read_address_range(const LibrarySettings& nccl, PathSettings& settings) {
  const std::string family = setting_in(nccl, "NCCL_IB_ADDR_FAMILY");
  const bool ipv4 = family != "AF_INET6";
  if (!family.empty()) settings.ipv4 = ipv4;
  const std::string range = (ipv4 ? "::ffff:" : "") + setting_in(nccl, "NCCL_IB_ADDR_RANGE");
  const std::size_t slash = range.find('/');
  if (slash == range.npos) return;
  const auto bits = std::strtoul(range.c_str() + slash + 1, nullptr, 10);
  const bool valid = inet_pton(AF_INET6, range.substr(0, slash).c_str(), settings.range.raw) == 1;
  if (!valid || holds_ipv4(settings.range) != ipv4 || bits > (ipv4 ? 32U : 128U)) return;
  settings.ipv4 = ipv4;
  settings.range_bits = bits + (ipv4 ? 96 : 0);
}

// NCCL's PHB spans a whole CPU. The numbers are its older names for the levels.
void read_gpu_reach(const LibrarySettings& nccl, PathSettings& settings) {
  using enum PciDistance;
  const std::string level = setting_in(nccl, "NCCL_NET_GDR_LEVEL");
  const auto is = [&level](std::string_view names) {
    return std::ranges::count(split(names, " "), level) > 0;
  };
  if (is("LOC NVL NVB C2C 0")) settings.gpu_reach.reset();
  if (is("PIX 1")) settings.gpu_reach = PIX;
  if (is("PHB 3")) settings.gpu_reach = NODE;
  if (is("SYS") || parse_number<int>(level) >= 4) settings.gpu_reach = SYS;
  const bool through_cpu =
      level.empty() ? setting_in(nccl, "NCCL_NET_GDR_C2C") != "0" : is("P2C PXN");
  if (!through_cpu) settings.coherent_gpu_reach = settings.gpu_reach;
}

bool allows(const PathSettings& settings, const ibv_gid_entry& entry) {
  if (settings.gid_index) return entry.gid_index == *settings.gid_index;
  for (unsigned bit = 0; bit < settings.range_bits; ++bit) {
    if (((entry.gid.raw[bit / 8] ^ settings.range.raw[bit / 8]) & 0x80 >> bit % 8) != 0)
      return false;
  }
  return !settings.ipv4 || *settings.ipv4 == holds_ipv4(entry.gid);
}

}  // namespace

PathSettings path_settings(const LibrarySettings& nccl) {
  PathSettings settings{.hca_filter = setting_in(nccl, "NCCL_IB_HCA"),
                        .topology_file = setting_in(nccl, "NCCL_TOPO_FILE")};
  settings.pkey_index = number_setting(nccl, "NCCL_IB_PKEY", UINT16_MAX).value_or(0);
  settings.service_level = number_setting(nccl, "NCCL_IB_SL", 15).value_or(0);
  settings.traffic_class = number_setting(nccl, "NCCL_IB_TC", UINT8_MAX).value_or(0);
  settings.relaxed_ordering = number_setting(nccl, "NCCL_IB_PCI_RELAXED_ORDERING", 2) != 0;
  settings.flid_gid_index =
      number_setting(nccl, "NCCL_IB_ROUTABLE_FLID_GID_INDEX", UINT8_MAX).value_or(1);
  settings.gid_index = number_setting(nccl, "NCCL_IB_GID_INDEX", UINT8_MAX);
  if (number_setting(nccl, "NCCL_IB_ROCE_VERSION_NUM", 2) == 1) {
    settings.gid_type = IBV_GID_TYPE_ROCE_V1;
  }
  settings.dma_buf = setting_in(nccl, "NCCL_DMABUF_ENABLE") != "0";
  read_address_range(nccl, settings);
  read_gpu_reach(nccl, settings);
  return settings;
}

bool holds_ipv4(const ibv_gid& gid) {
  in6_addr address{};
  std::memcpy(&address, gid.raw, sizeof address);
  return IN6_IS_ADDR_V4MAPPED(&address);
}

std::optional<ibv_gid_entry> choose_gid(std::span<const ibv_gid_entry> table,
                                        const PathSettings& settings) {
  const auto merit = [&settings](const ibv_gid_entry& entry) {
    const bool link_local = entry.gid.raw[0] == 0xfe && entry.gid.raw[1] == 0x80;
    return std::tuple(!link_local, holds_ipv4(entry.gid), entry.gid_type == settings.gid_type);
  };
  std::optional<ibv_gid_entry> best;
  for (const ibv_gid_entry& entry : table) {
    if (allows(settings, entry) && (!best || merit(entry) > merit(*best))) best = entry;
  }
  return best;
}

std::uint16_t flid_of(const ibv_gid& gid) { return gid.raw[4] << 8 | gid.raw[5]; }

std::optional<ibv_gid_entry> routable_gid(std::span<const ibv_gid_entry> table,
                                          const PathSettings& settings) {
  for (const ibv_gid_entry& entry : table) {
    if (entry.gid_index == settings.flid_gid_index && flid_of(entry.gid) != 0) return entry;
  }
  return std::nullopt;
}

namespace {

// From the driver's interface, whose header the build does not need.
constexpr int kUsesHostPageTables = 100;
constexpr int kDmaBufHandle = 1;

// Never closed, since the driver has threads of its own.
void* cuda_library() {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) throw std::runtime_error("libcuda.so.1 cannot be loaded");
  return library;
}

// The arguments must have the very types that the function takes. Zero is success.
template <typename... Arguments>
int try_cuda(const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(cuda_library(), name));
  return function == nullptr ? -1 : function(arguments...);
}

template <typename... Arguments>
void call_cuda(const char* name, Arguments... arguments) {
  const int error = try_cuda(name, arguments...);
  if (error < 0) throw std::runtime_error(fmt::format("libcuda.so.1 has no {}", name));
  if (error > 0) throw std::runtime_error(fmt::format("{} failed with CUDA error {}", name, error));
}

}  // namespace

std::vector<CudaDevice> cuda_devices() {
  int count = 0;
  call_cuda("cuInit", 0U);
  call_cuda("cuDeviceGetCount", &count);
  std::vector<CudaDevice> devices(count);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    CudaDevice& device = devices[ordinal];
    char bus_id[32] = {};
    int coherent = 0;
    call_cuda("cuDeviceGet", &device.handle, ordinal);
    call_cuda("cuDeviceGetPCIBusId", &bus_id[0], int{sizeof bus_id - 1}, device.handle);
    try_cuda("cuDeviceGetAttribute", &coherent, kUsesHostPageTables, device.handle);
    device.bus_id = to_lower(bus_id);
    device.coherent = coherent != 0;
  }
  return devices;
}

// The context is never released, since making it again for each round would take long.
GpuBuffer::GpuBuffer(const CudaDevice& device) {
  call_cuda("cuDevicePrimaryCtxRetain", &context_, device.handle);
  call_cuda("cuCtxSetCurrent", context_);
  call_cuda("cuMemAlloc_v2", &address_, kBytes);
}

GpuBuffer::~GpuBuffer() {
  try_cuda("cuCtxSetCurrent", context_);
  try_cuda("cuMemFree_v2", address_);
}

int GpuBuffer::export_dma_buf(bool over_pcie) const {
  int fd = -1;
  call_cuda("cuCtxSetCurrent", context_);
  const int error = try_cuda("cuMemGetHandleForAddressRange", static_cast<void*>(&fd), address_,
                             kBytes, kDmaBufHandle, over_pcie ? 1ULL : 0ULL);
  return error == 0 ? fd : -1;
}

void GpuBuffer::write(std::size_t offset, std::span<const std::byte> bytes) const {
  call_cuda("cuCtxSetCurrent", context_);
  call_cuda("cuMemcpyHtoD_v2", address_ + offset, static_cast<const void*>(bytes.data()),
            bytes.size());
  // The copy may return before the bytes have arrived.
  call_cuda("cuCtxSynchronize");
}

void GpuBuffer::read(std::size_t offset, std::span<std::byte> bytes) const {
  call_cuda("cuCtxSetCurrent", context_);
  call_cuda("cuMemcpyDtoH_v2", static_cast<void*>(bytes.data()), address_ + offset, bytes.size());
}

namespace {

constexpr unsigned kMaxNumaNodes = 1024;

// Zero when either end does not say.
double pcie_link_gbps(const std::filesystem::path& below) {
  const PcieLink device = read_pcie_link(below / "max");
  const PcieLink slot = read_pcie_link(below.parent_path() / "max");
  const double transfers = std::min(device.gigatransfers, slot.gigatransfers);
  const double coding = transfers < 8 ? 8.0 / 10 : transfers < 64 ? 128.0 / 130 : 242.0 / 256;
  return transfers * coding * std::min(device.lanes, slot.lanes);
}

// A link joins a device to the port above it. That port and its parent are one switch.
double narrowest_pcie_link(std::filesystem::path below) {
  double narrowest = 0;
  for (; below.has_relative_path(); below = below.parent_path().parent_path()) {
    const double gbps = pcie_link_gbps(below);
    if (gbps > 0 && (narrowest == 0 || gbps < narrowest)) narrowest = gbps;
  }
  return narrowest;
}

// From words of 32 bits in hexadecimal, the highest first, such as "ff,0000000f".
cpu_set_t cpus_in_mask(std::string mask) {
  std::erase(mask, ',');
  cpu_set_t cpus{};
  for (std::size_t cpu = 0; cpu < 4 * mask.size(); ++cpu) {
    const auto digit = std::string_view("0123456789abcdef").find(mask[mask.size() - 1 - cpu / 4]);
    if (digit < 16 && (digit >> cpu % 4 & 1) != 0) CPU_SET(cpu, &cpus);
  }
  return cpus;
}

bool prefer_memory_of(unsigned node) {
  constexpr unsigned kWordBits = 8 * sizeof(unsigned long);
  std::array<unsigned long, kMaxNumaNodes / kWordBits> nodes{};
  nodes[node / kWordBits] = 1UL << node % kWordBits;
  return syscall(SYS_set_mempolicy, MPOL_PREFERRED, nodes.data(), kMaxNumaNodes + 1) == 0;
}

}  // namespace

HostPath read_host_path(const std::string& pci_device) {
  std::error_code error;
  const std::filesystem::path device = std::filesystem::canonical(pci_device, error);
  if (error) return {};
  HostPath path{.pcie_gbps = narrowest_pcie_link(device)};
  const auto node = parse_number<unsigned>(read_attribute(device / "numa_node"));
  if (node && *node < kMaxNumaNodes) {
    path.numa_node = node;
    path.cpus = cpus_in_mask(read_attribute(device / "local_cpus"));
  }
  return path;
}

NumaBinding::NumaBinding(const HostPath& path) {
  if (!path.numa_node) return;
  cpu_set_t usual{};
  // The kernel keeps those that the cpuset allows, and refuses if there are none.
  if (sched_getaffinity(0, sizeof usual, &usual) == 0 &&
      sched_setaffinity(0, sizeof path.cpus, &path.cpus) == 0) {
    usual_cpus_ = usual;
  }
  moved_memory_ = prefer_memory_of(*path.numa_node);
  // A container may forbid the call, and new pages then come from the node that the thread runs on.
  refused_ = !usual_cpus_ || (!moved_memory_ && errno == EINVAL);
}

NumaBinding::~NumaBinding() {
  if (usual_cpus_) sched_setaffinity(0, sizeof *usual_cpus_, &*usual_cpus_);
  if (moved_memory_) syscall(SYS_set_mempolicy, MPOL_DEFAULT, nullptr, 0);
}

namespace {

std::vector<ibv_gid_entry> gid_table(const VerbsPort& port) {
  std::vector<ibv_gid_entry> table;
  for (int index = 0; index < std::min(port.attributes.gid_tbl_len, 256); ++index) {
    ibv_gid_entry entry{};
    if (ibv_query_gid_ex(port.context.get(), port.number, index, &entry, 0) != 0) continue;
    table.push_back(entry);
  }
  return table;
}

// In network order; all ones for an address that no interface has.
std::uint32_t netmask_of(std::uint32_t address) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return UINT32_MAX;
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  const auto ipv4 = [](sockaddr* any) { return reinterpret_cast<sockaddr_in*>(any)->sin_addr; };
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET) continue;
    if (ipv4(entry->ifa_addr).s_addr == address) return ipv4(entry->ifa_netmask).s_addr;
  }
  return UINT32_MAX;
}

std::string network_of(ibv_gid gid) {
  char text[INET6_ADDRSTRLEN] = {};
  if (!holds_ipv4(gid)) {
    gid.global.interface_id = 0;
    return fmt::format("{}/64", inet_ntop(AF_INET6, gid.raw, text, sizeof text));
  }
  std::uint32_t address = 0;
  std::memcpy(&address, gid.raw + 12, sizeof address);
  const std::uint32_t mask = netmask_of(address);
  address &= mask;
  return fmt::format("{}/{}", inet_ntop(AF_INET, &address, text, sizeof text), std::popcount(mask));
}

void find_address(VerbsPort& port) {
  if (port.path.pkey_index >= std::max<int>(port.attributes.pkey_tbl_len, 1)) {
    port.obstacle = fmt::format("NCCL_IB_PKEY is an index, and its table has only {} entries",
                                port.attributes.pkey_tbl_len);
  }
  const auto entry = (port.infiniband() ? routable_gid : choose_gid)(gid_table(port), port.path);
  if (entry) {
    port.gid = entry->gid;
    port.gid_index = entry->gid_index;
  }
  if (port.infiniband()) {
    // Only the first GID has the port's GUID, and a prefix that its whole subnet shares.
    ibv_gid first{};
    ibv_query_gid(port.context.get(), port.number, 0, &first);
    port.guid = Guid{be64toh(first.global.interface_id)};
    port.network = network_of(first);
    if (!entry) port.gid = first;
  } else if (entry) {
    port.network = network_of(port.gid);
  } else {
    port.obstacle =
        "it has no such GID; give its interface an address, or check --gid-index, "
        "NCCL_IB_GID_INDEX, NCCL_IB_ADDR_FAMILY and NCCL_IB_ADDR_RANGE";
  }
}

// From sysfs, because ibv_port_attr cannot express the newest speeds.
double hardware_gbps(const ibv_device& device, int number) {
  const std::string folder = device.ibdev_path;
  if (access((folder + "/device").c_str(), F_OK) != 0) return 0;
  const std::string rate = read_attribute(fmt::format("{}/ports/{}/rate", folder, number));
  return parse_number<double>(std::string_view(rate).substr(0, rate.find(' '))).value_or(0);
}

void add_ports_of(ibv_device& device, const PathSettings& path, std::vector<VerbsPort>& ports) {
  ibv_context* opened = ibv_open_device(&device);
  if (opened == nullptr) {
    const std::string cause = fmt::format("cannot open the device: {}", std::strerror(errno));
    ports.push_back({.hca = device.name, .obstacle = cause});
    return;
  }
  const std::shared_ptr<ibv_context> context(opened, ibv_close_device);
  ibv_device_attr attributes{};
  ibv_query_device(opened, &attributes);
  const HostPath host = read_host_path(std::string(device.ibdev_path) + "/device");
  for (int number = 1; number <= attributes.phys_port_cnt; ++number) {
    VerbsPort port{device.name, static_cast<std::uint8_t>(number), context};
    if (ibv_query_port(opened, port.number, &port.attributes) != 0) continue;
    port.link_gbps = hardware_gbps(device, number);
    port.host = host;
    port.path = path;
    find_address(port);
    ports.push_back(std::move(port));
  }
}

}  // namespace

std::vector<VerbsPort> verbs_ports(const PathSettings& path) {
  int count = 0;
  const std::unique_ptr<ibv_device*, decltype(&ibv_free_device_list)> devices(
      ibv_get_device_list(&count), ibv_free_device_list);
  std::vector<VerbsPort> ports;
  if (!devices) return ports;
  for (ibv_device* device : std::span(devices.get(), count)) {
    // iWARP and EFA cannot connect queue pairs by hand.
    if (device->transport_type == IBV_TRANSPORT_IB) add_ports_of(*device, path, ports);
  }
  std::ranges::stable_sort(ports, natural_less, &VerbsPort::hca);
  return ports;
}

}  // namespace railyard
