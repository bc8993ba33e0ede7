#include "topo/source/ib/scan.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "topo/source/ib/child.h"
#include "topo/source/ib/netdisc.h"

namespace railyard {
namespace {

std::vector<LocalPort> list_ports_in_child(const ScanOptions& options) {
  const auto list = [] {
    std::string bytes;
    for (const LocalPort& port : local_ports()) {
      pack(bytes, port.hca);
      pack(bytes, port.number);
      pack(bytes, port.guid);
      pack(bytes, port.sm_disabled);
      pack(bytes, port.linked);
    }
    return bytes;
  };
  std::string answer;
  try {
    answer = run_in_child(list, options.deadline);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(fmt::format("cannot list the InfiniBand ports: {}", error.what()));
  }
  std::vector<LocalPort> ports;
  for (std::string_view bytes = answer; !bytes.empty();) {
    LocalPort& port = ports.emplace_back();
    unpack(bytes, port.hca);
    unpack(bytes, port.number);
    unpack(bytes, port.guid);
    unpack(bytes, port.sm_disabled);
    unpack(bytes, port.linked);
  }
  return ports;
}

std::string pack_fabric(const Cabling& fabric) {
  std::string bytes;
  for (const Device& device : fabric.devices) {
    pack(bytes, device.kind);
    pack(bytes, device.guid);
    pack(bytes, device.system_guid);
    pack(bytes, device.vendor_id);
    pack(bytes, device.device_id);
    pack(bytes, device.description);
    pack(bytes, device.port_count);
    pack(bytes, device.ports.size());
    for (const Port& port : device.ports) pack(bytes, port);
  }
  return bytes;
}

Cabling unpack_fabric(std::string_view bytes) {
  Cabling fabric;
  while (!bytes.empty()) {
    Device& device = fabric.devices.emplace_back();
    unpack(bytes, device.kind);
    unpack(bytes, device.guid);
    unpack(bytes, device.system_guid);
    unpack(bytes, device.vendor_id);
    unpack(bytes, device.device_id);
    unpack(bytes, device.description);
    unpack(bytes, device.port_count);
    std::size_t ports = 0;
    unpack(bytes, ports);
    device.ports.resize(ports);
    for (Port& port : device.ports) unpack(bytes, port);
  }
  return fabric;
}

// The port itself where it has no such twin.
const LocalPort& twin_of(const LocalPort& port, bool sm_disabled,
                         const std::vector<LocalPort>& ports) {
  const auto twin = std::ranges::find_if(ports, [&](const LocalPort& other) {
    return other.guid == port.guid && other.sm_disabled == sm_disabled;
  });
  return port.sm_disabled == sm_disabled || twin == ports.end() ? port : *twin;
}

Subnet subnet_of(const Cabling& fabric, const LocalPort& via) {
  Subnet subnet{.via = via};
  for (const Device& device : fabric.devices) {
    if (device.kind == DeviceKind::Switch) subnet.switches.push_back(device.guid);
  }
  return subnet;
}

}  // namespace

Scan scan_fabric(const ScanOptions& options) {
  const std::vector<LocalPort> ports = list_ports_in_child(options);
  if (std::ranges::none_of(ports, &LocalPort::linked)) {
    throw std::runtime_error(
        "this host has no InfiniBand port with a link; check ibstat, or run on a host that has "
        "one");
  }
  Scan scan;
  std::vector<Cabling> parts;
  std::unordered_set<Guid> reached;
  for (const LocalPort& via : ports) {
    if (!via.linked || reached.contains(via.guid) || &twin_of(via, false, ports) != &via) continue;
    try {
      parts.push_back(unpack_fabric(run_in_child(
          [&] { return pack_fabric(discover_subnet(via, options)); }, options.deadline)));
    } catch (const std::runtime_error& error) {
      scan.warnings.push_back(
          fmt::format("cannot scan through {} port {}: {}", via.hca, via.number, error.what()));
      continue;
    }
    scan.subnets.push_back(subnet_of(parts.back(), twin_of(via, true, ports)));
    for (const Device& device : parts.back().devices) {
      for (const Port& port : device.ports) reached.insert(port.guid);
    }
  }
  if (parts.empty()) {
    throw std::runtime_error(fmt::format(
        "{}; a scan needs root and the module ib_umad, so see whether ibnetdiscover works",
        fmt::join(scan.warnings, "; ")));
  }
  for (const LocalPort& port : ports) {
    if (!reached.contains(port.guid)) scan.idle_ports.push_back(port);
  }
  scan.fabric = merge_cablings(std::move(parts));
  return scan;
}

}  // namespace railyard
