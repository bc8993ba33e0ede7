#include "topo/sim/builder.h"

#include <algorithm>
#include <limits>

#include "topo/base/error.h"

namespace railyard {
namespace {

constexpr std::uint64_t kFirstGuid = 0x0002c90300000000;
constexpr std::uint32_t kUnicastLids = 0xbfff;
constexpr std::uint32_t kMellanox = 0x2c9;
constexpr std::uint16_t kQuantum = 0xd2f0;
constexpr std::uint16_t kConnectX6 = 0x101b;
constexpr std::uint16_t kAggregationNode = 0xcf09;
constexpr std::uint16_t kLeastSwitchPorts = 40;

}  // namespace

std::uint32_t FabricBuilder::add(DeviceKind kind, std::string description) {
  if (fabric_.devices.size() >= kMaxDevices) {
    throw InputError("that fabric has more than " + std::to_string(kMaxDevices) + " devices");
  }
  const auto position = static_cast<std::uint32_t>(fabric_.devices.size());
  const Guid guid{kFirstGuid + (std::uint64_t{position} << 8)};
  const bool is_switch = kind == DeviceKind::Switch;
  fabric_.devices.push_back({.kind = kind,
                             .guid = guid,
                             .system_guid = guid,
                             .vendor_id = kMellanox,
                             .device_id = is_switch ? kQuantum : kConnectX6,
                             .description = std::move(description),
                             .port_count = is_switch ? kLeastSwitchPorts : std::uint16_t{1}});
  return position;
}

std::uint32_t FabricBuilder::add_switch(std::string description) {
  return add(DeviceKind::Switch, std::move(description));
}

std::uint32_t FabricBuilder::add_adapter(std::string description) {
  return add(DeviceKind::Adapter, std::move(description));
}

void FabricBuilder::add_aggregation_nodes() {
  const std::size_t count = fabric_.devices.size();
  for (std::uint32_t device = 0; device < count; ++device) {
    if (at(device).kind != DeviceKind::Switch) continue;
    const std::uint32_t node = add_adapter("Mellanox Technologies Aggregation Node");
    at(node).device_id = kAggregationNode;
    at(node).system_guid = at(device).guid;
    cable(node, device);
  }
}

void FabricBuilder::add_planes(std::uint32_t planes, std::uint32_t devices, bool chip_links) {
  std::vector<std::vector<std::uint32_t>> all_copies;
  for (std::uint32_t plane = 1; plane < planes; ++plane) {
    std::vector<std::uint32_t> copies(devices);
    for (std::uint32_t i = 0; i < devices; ++i) {
      const bool is_switch = at(i).kind == DeviceKind::Switch;
      copies[i] = is_switch ? add_switch(at(i).description + "-plane" + std::to_string(plane)) : i;
    }
    for (std::uint32_t i = 0; i < devices; ++i) {
      if (copies[i] == i) continue;
      for (const Port& port : std::vector(at(i).ports)) {
        const bool to_adapter = port.peer < devices && copies[port.peer] == port.peer;
        if (!to_adapter && (port.peer > i)) continue;
        cable(copies[i], copies[port.peer]);
        if (to_adapter) at(port.peer).ports.back().guid = at(port.peer).ports.front().guid;
      }
    }
    all_copies.push_back(std::move(copies));
  }
  for (std::uint32_t first = 0; first < devices && chip_links && planes > 1; ++first) {
    if (at(first).kind != DeviceKind::Switch) continue;
    std::uint32_t last = first;
    for (const std::vector<std::uint32_t>& copies : all_copies) {
      cable(last, copies[first]);
      last = copies[first];
      at(last).system_guid = at(first).system_guid;
    }
    cable(last, first);
  }
}

void FabricBuilder::add_port(std::uint32_t device, std::uint32_t peer, std::uint16_t peer_port) {
  Device& own = at(device);
  if (own.ports.size() + 1 >= std::numeric_limits<std::uint16_t>::max()) {
    throw InputError("that fabric needs switches with too many ports; spread it over more pods");
  }
  const auto number = static_cast<std::uint16_t>(own.ports.size() + 1);
  // ibsim gives a port its adapter's GUID plus its number, whatever the dump says.
  const Guid guid{own.kind == DeviceKind::Switch ? 0 : index_of(own.guid) + number};
  own.ports.push_back({.number = number,
                       .guid = guid,
                       .lid = static_cast<std::uint16_t>(device % kUnicastLids + 1),
                       .rate = rate_,
                       .peer = peer,
                       .peer_port = peer_port});
  own.port_count = std::max(own.port_count, number);
}

void FabricBuilder::cable(std::uint32_t a, std::uint32_t b, std::uint32_t count) {
  for (std::uint32_t i = 0; i < count; ++i) {
    add_port(a, b, static_cast<std::uint16_t>(at(b).ports.size() + 1));
    add_port(b, a, at(a).ports.back().number);
  }
}

Port& FabricBuilder::far_end(const Port& port) { return at(port.peer).ports[port.peer_port - 1]; }

void FabricBuilder::unplug(Port& port) { port.state = far_end(port).state = PortState::Down; }

Cabling FabricBuilder::finish() && {
  std::vector<std::uint32_t> moved_to;
  std::uint32_t kept = 0;
  for (Device& device : fabric_.devices) {
    std::erase_if(device.ports, [](const Port& port) { return port.state == PortState::Down; });
    moved_to.push_back(kept);
    if (!device.ports.empty()) ++kept;
  }
  std::erase_if(fabric_.devices, [](const Device& device) { return device.ports.empty(); });
  for (Device& device : fabric_.devices) {
    for (Port& port : device.ports) port.peer = moved_to[port.peer];
  }
  return std::move(fabric_);
}

}  // namespace railyard
