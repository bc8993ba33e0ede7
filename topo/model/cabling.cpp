#include "topo/model/cabling.h"

#include <algorithm>
#include <unordered_map>

#include "topo/base/error.h"

namespace railyard {
namespace {

auto place_of_port(const Device& device, std::uint16_t number) {
  return std::lower_bound(device.ports.begin(), device.ports.end(), number,
                          [](const Port& port, std::uint16_t n) { return port.number < n; });
}

using DevicePositions = std::unordered_map<Guid, std::uint32_t>;

void index_device(const Device& device, std::uint32_t position, DevicePositions& positions) {
  positions.emplace(device.guid, position);
  // A -p dump knows an adapter by its port's GUID alone.
  for (const Port& port : device.ports) {
    if (port.guid != Guid{}) positions.emplace(port.guid, position);
  }
}

std::optional<std::uint32_t> known_position(const Device& device, const Cabling& whole,
                                            const DevicePositions& positions) {
  const auto position_of = [&](Guid guid) -> std::optional<std::uint32_t> {
    const auto found = positions.find(guid);
    if (found == positions.end()) return std::nullopt;
    const Device& known = whole.devices[found->second];
    if (known.guid != device.guid && known.kind != device.kind) return std::nullopt;
    return found->second;
  };
  std::optional<std::uint32_t> position = position_of(device.guid);
  for (const Port& port : device.ports) {
    if (!position && port.guid != Guid{}) position = position_of(port.guid);
  }
  return position;
}

void add_cables(Cabling& whole, const Cabling& part, const std::vector<std::uint32_t>& moved_to) {
  for (std::size_t here = 0; here < part.devices.size(); ++here) {
    for (Port near : part.devices[here].ports) {
      const Port* other_end = far_end(part, near);
      if (other_end == nullptr) continue;
      Port far = *other_end;
      near.peer = moved_to[near.peer];
      far.peer = moved_to[here];
      Device& device = whole.devices[far.peer];
      Device& peer = whole.devices[near.peer];
      const bool to_itself = &device == &peer && near.number == far.number;
      if (to_itself || find_port(device, near.number) || find_port(peer, far.number)) continue;
      insert_port(device, near);
      insert_port(peer, far);
    }
  }
}

void add_part(Cabling& whole, DevicePositions& positions, const Cabling& part) {
  std::vector<std::uint32_t> moved_to;
  moved_to.reserve(part.devices.size());
  for (const Device& device : part.devices) {
    const std::optional<std::uint32_t> known = known_position(device, whole, positions);
    moved_to.push_back(known ? *known : add_device(whole, device));
    if (!known) whole.devices.back().ports.clear();
  }
  add_cables(whole, part, moved_to);
  for (std::size_t i = 0; i < moved_to.size(); ++i) {
    index_device(part.devices[i], moved_to[i], positions);
  }
}

}  // namespace

const Port* find_port(const Device& device, std::uint16_t number) {
  const auto place = place_of_port(device, number);
  return place != device.ports.end() && place->number == number ? &*place : nullptr;
}

std::uint32_t add_device(Cabling& fabric, Device device) {
  if (fabric.devices.size() == kMaxDevices) {
    throw InputError("the fabric has more than the limit of " + std::to_string(kMaxDevices) +
                     " devices");
  }
  fabric.devices.push_back(std::move(device));
  return fabric.devices.size() - 1;
}

void insert_port(Device& device, const Port& port) {
  device.ports.insert(place_of_port(device, port.number), port);
  device.port_count = std::max(device.port_count, port.number);
}

void add_cable(Cabling& fabric, std::uint32_t device, const Port& port) {
  insert_port(fabric.devices[device], port);
  insert_port(fabric.devices[port.peer], {.number = port.peer_port,
                                          .rate = port.rate,
                                          .state = port.state,
                                          .peer = device,
                                          .peer_port = port.number});
}

void remove_cables(Cabling& fabric,
                   const std::function<bool(const Device&, const Port&)>& unwanted) {
  std::vector<std::uint32_t> moved_to;
  std::uint32_t kept = 0;
  for (Device& device : fabric.devices) {
    std::erase_if(device.ports, [&](const Port& port) { return unwanted(device, port); });
    moved_to.push_back(device.ports.empty() ? 0 : kept++);
  }
  std::erase_if(fabric.devices, [](const Device& device) { return device.ports.empty(); });
  for (Device& device : fabric.devices) {
    for (Port& port : device.ports) port.peer = moved_to[port.peer];
  }
}

Cabling merge_cablings(std::vector<Cabling> parts) {
  std::erase_if(parts, [](const Cabling& part) { return part.devices.empty(); });
  if (parts.empty()) return {};
  Cabling whole = std::move(parts[0]);
  if (parts.size() == 1) return whole;
  DevicePositions positions;
  for (std::uint32_t i = 0; i < whole.devices.size(); ++i) {
    index_device(whole.devices[i], i, positions);
  }
  for (std::size_t i = 1; i < parts.size(); ++i) add_part(whole, positions, parts[i]);
  return whole;
}

}  // namespace railyard
