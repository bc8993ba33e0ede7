#include "topo/probe/devices.h"

#include <arpa/inet.h>
#include <endian.h>
#include <fmt/core.h>
#include <ifaddrs.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>

#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/strings.h"

namespace railyard {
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
  if (port.infiniband()) {
    ibv_query_gid(port.context.get(), port.number, 0, &port.gid);
    port.guid = Guid{be64toh(port.gid.global.interface_id)};
  } else if (const auto entry = choose_gid(gid_table(port), port.path)) {
    port.gid = entry->gid;
    port.gid_index = entry->gid_index;
  } else {
    port.obstacle =
        "it has no such GID; give its interface an address, or check --gid-index, "
        "NCCL_IB_GID_INDEX, NCCL_IB_ADDR_FAMILY and NCCL_IB_ADDR_RANGE";
    return;
  }
  port.network = network_of(port.gid);
}

// From sysfs, because ibv_port_attr cannot express the newest speeds.
double hardware_gbps(const ibv_device& device, int number) try {
  const std::string folder = device.ibdev_path;
  if (access((folder + "/device").c_str(), F_OK) != 0) return 0;
  const std::string rate = read_text_file(fmt::format("{}/ports/{}/rate", folder, number));
  return parse_number<double>(std::string_view(rate).substr(0, rate.find(' '))).value_or(0);
} catch (const InputError&) {
  return 0;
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
