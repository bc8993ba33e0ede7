#include "topo/infer/wiring.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <unordered_set>
#include <utility>

#include "topo/base/error.h"
#include "topo/base/strings.h"

namespace railyard::inference {
namespace {

constexpr std::uint16_t kAggregationNodeId = 0xcf09;
constexpr std::size_t kRoomForGuid = 32;

std::vector<Bundle> bundles_of(const Device& device, std::uint32_t own, const Wiring& wiring) {
  std::map<std::uint32_t, Bundle> by_peer;
  for (const Port& port : device.ports) {
    const std::uint32_t peer = wiring.of_device[port.peer];
    if (peer == kNone || peer == own) continue;
    Bundle& bundle = by_peer.try_emplace(peer, Bundle{.peer = peer}).first->second;
    ++bundle.cables;
    if (!is_working(port.state)) continue;
    ++bundle.working;
    bundle.gbps += gbps(port.rate);
    if (port.rate == ethernet_rate(0)) ++bundle.unrated;
  }
  std::vector<Bundle> bundles;
  bundles.reserve(by_peer.size());
  for (const auto& entry : by_peer) bundles.push_back(entry.second);
  return bundles;
}

std::uint16_t model_of(const Device& device) {
  if (device.device_id != 0) return device.device_id;
  Speed best = Speed::Unknown;
  for (const Port& port : device.ports) best = std::max(best, port.rate.speed);
  return static_cast<std::uint16_t>(best);
}

/// The chips of a director share its system GUID, and are cabled to each other.
void find_chassis(Wiring& wiring) {
  DisjointSets chassis(wiring.size());
  for (std::uint32_t i = 0; i < wiring.size(); ++i) {
    wiring.switches[i].chassis = kNone;
    if (!wiring.is_present(i)) continue;
    const Guid system = wiring[i].device->system_guid;
    for (const Bundle& bundle : wiring[i].bundles) {
      if (system == Guid{} || system != wiring[bundle.peer].device->system_guid) continue;
      chassis.join(i, bundle.peer);
      wiring.switches[i].chassis = i;
    }
  }
  for (WiredSwitch& one : wiring.switches) {
    if (one.chassis != kNone) one.chassis = chassis.find(one.chassis);
  }
}

void name_switches(Wiring& wiring, const InferInput& input) {
  std::unordered_map<std::string, std::size_t> uses;
  for (WiredSwitch& one : wiring.switches) {
    if (one.device == nullptr) continue;
    const auto given = input.names.find(one.guid);
    one.name = given == input.names.end() ? one.device->description : given->second;
    one.name.resize(std::min(one.name.size(), kMaxNameLength - kRoomForGuid));
    one.stem = name_stem(one.name);
    ++uses[one.name];
  }
  std::unordered_set<std::string> taken;
  for (WiredSwitch& one : wiring.switches) {
    const std::string id = "S-" + to_string(one.guid).substr(2);
    if (one.name.empty()) {
      one.name = id;
    } else if (one.device != nullptr && uses[one.name] > 1) {
      one.name += " " + id;
    }
    for (std::size_t copy = 1; !taken.insert(one.name).second; ++copy) {
      one.name = copy == 1 ? id : id + "-" + std::to_string(copy);
    }
  }
}

void add_previous_switches(Wiring& wiring, const RailMap& previous) {
  for (const Switch& old : previous.switches) {
    const auto [entry, is_gone] = wiring.of_guid.emplace(old.guid, wiring.size());
    if (is_gone) {
      wiring.switches.push_back({.guid = old.guid, .name = old.name, .ethernet = old.ethernet});
    }
    std::vector<PortName>& names = wiring.switches[entry->second].port_names;
    std::vector<PortName> all;
    std::ranges::set_union(names, old.port_names, std::back_inserter(all), {}, &PortName::number,
                           &PortName::number);
    names = std::move(all);
  }
}

/// A leaf with no table hides nothing if a spine's table has it.
void find_subnets(Wiring& wiring) {
  DisjointSets joined(wiring.size());
  for (std::uint32_t i = 0; i < wiring.size(); ++i) {
    for (const Bundle& bundle : wiring[i].bundles) joined.join(i, bundle.peer);
  }
  std::uint32_t open = kNone;
  for (std::uint32_t i = 0; i < wiring.size(); ++i) wiring.switches[i].part = joined.find(i);
  for (std::uint32_t i = 0; i < wiring.size(); ++i) {
    const WiredSwitch& one = wiring[i];
    if (one.device == nullptr || !one.device->partly_known) continue;
    if (one.adapters > 0 && !one.bundles.empty()) continue;
    if (open == kNone) open = i;
    joined.join(open, i);
  }
  for (std::uint32_t i = 0; i < wiring.size(); ++i) {
    wiring.switches[i].subnet = joined.find(i);
    wiring.switches[i].open = open != kNone && joined.find(i) == joined.find(open);
  }
}

/// Fills in all that follows from the switches' cables.
void follow_cables(Wiring& wiring) {
  for (std::uint32_t i = 0; i < wiring.size(); ++i) {
    WiredSwitch& one = wiring.switches[i];
    one.bundles.clear();
    one.adapters = 0;
    if (one.device == nullptr) continue;
    one.bundles = bundles_of(*one.device, i, wiring);
    one.model = model_of(*one.device);
    for (const Port& port : one.device->ports) {
      const Device& peer = wiring.fabric->devices[port.peer];
      if (is_aggregation_node(peer)) {
        one.sharp = true;
      } else if (peer.kind == DeviceKind::Adapter) {
        ++one.adapters;
      }
    }
  }
  find_subnets(wiring);
  find_chassis(wiring);
}

struct PlaneOfSwitch {
  /// 0 where no port with planes leads to the switch.
  std::uint16_t plane = 0;
  /// The number of cables from the nearest such port.
  std::uint32_t depth = 0;
};

/// A port with planes shows one GUID on all of its cables, and numbers them by plane. A switch is
/// in the plane that most of its cables from below are in.
std::vector<PlaneOfSwitch> planes_of_switches(const Wiring& wiring) {
  std::map<std::uint32_t, Tally<std::uint16_t>> reached;
  for (const Device& device : wiring.fabric->devices) {
    if (device.kind != DeviceKind::Adapter || device.ports.size() < 2) continue;
    for (const Port& port : device.ports) {
      const std::uint32_t leaf = wiring.of_device[port.peer];
      if (leaf == kNone || port.guid == Guid{}) continue;
      if (std::ranges::count(device.ports, port.guid, &Port::guid) > 1)
        reached[leaf].add(port.number);
    }
  }
  std::vector<PlaneOfSwitch> planes(wiring.size());
  for (std::uint32_t depth = 1; !reached.empty(); ++depth) {
    const auto level = std::exchange(reached, {});
    for (const auto& [own, votes] : level) planes[own] = {votes.winner(), depth};
    for (const auto& entry : level) {
      for (const Bundle& bundle : wiring[entry.first].bundles) {
        if (planes[bundle.peer].depth != 0) continue;
        reached[bundle.peer].add(planes[entry.first].plane, bundle.cables);
      }
    }
  }
  return planes;
}

/// An XDR switch has a chip for each plane, and joins them for management only. No packet of a job
/// changes its plane.
void remove_links_between_planes(Wiring& wiring) {
  const std::vector<PlaneOfSwitch> planes = planes_of_switches(wiring);
  const auto joins_planes = [&](std::uint32_t a, std::uint32_t b) {
    return planes[a].depth == planes[b].depth && planes[a].plane != planes[b].plane;
  };
  // The other links of such a chassis go too: a chip that has lost its cables shows no plane.
  std::set<std::uint32_t> chassis;
  for (std::uint32_t own = 0; own < wiring.size(); ++own) {
    for (const Bundle& bundle : wiring[own].bundles) {
      if (joins_planes(own, bundle.peer)) chassis.insert(wiring[own].chassis);
    }
  }
  if (chassis.empty()) return;
  chassis.erase(kNone);
  remove_cables(wiring, [&](std::uint32_t own, const Port& port) {
    const std::uint32_t peer = wiring.of_device[port.peer];
    return peer != kNone &&
           (joins_planes(own, peer) ||
            (chassis.contains(wiring[own].chassis) && wiring[peer].chassis == wiring[own].chassis));
  });
}

}  // namespace

bool is_working(PortState state) {
  return state == PortState::Unknown || state == PortState::Active;
}

bool is_aggregation_node(const Device& device) {
  return device.kind == DeviceKind::Adapter &&
         (device.device_id == kAggregationNodeId ||
          device.description.find("Aggregation Node") != std::string::npos);
}

Wiring trace_wiring(const Cabling& fabric, const InferInput& input) {
  Wiring wiring{.fabric = &fabric,
                .of_device = std::vector<std::uint32_t>(fabric.devices.size(), kNone)};
  for (const Device& device : fabric.devices) {
    if (device.kind != DeviceKind::Switch) continue;
    wiring.switches.push_back({.guid = device.guid,
                               .device = &device,
                               .ethernet = device.ethernet,
                               .port_names = device.port_names});
  }
  std::ranges::sort(wiring.switches, {}, &WiredSwitch::guid);
  const std::uint32_t present = wiring.size();
  for (std::uint32_t i = 0; i < present; ++i) {
    wiring.of_device[wiring[i].device - fabric.devices.data()] = i;
    wiring.of_guid.emplace(wiring[i].guid, i);
  }
  if (input.previous != nullptr) add_previous_switches(wiring, *input.previous);
  follow_cables(wiring);
  remove_links_between_planes(wiring);
  name_switches(wiring, input);
  return wiring;
}

void remove_cables(Wiring& wiring,
                   const std::function<bool(std::uint32_t, const Port&)>& unwanted) {
  std::map<std::uint32_t, std::set<std::uint16_t>> ends;
  for (std::uint32_t own = 0; own < wiring.size(); ++own) {
    if (!wiring.is_present(own)) continue;
    for (const Port& port : wiring[own].device->ports) {
      if (!unwanted(own, port)) continue;
      ends[own].insert(port.number);
      const std::uint32_t peer = wiring.of_device[port.peer];
      if (peer != kNone) ends[peer].insert(port.peer_port);
    }
  }
  for (const auto& entry : ends) {
    WiredSwitch& one = wiring.switches[entry.first];
    Device& device = wiring.edited.emplace_back(*one.device);
    const auto is_removed = [&](const auto& port) { return entry.second.contains(port.number); };
    std::erase_if(device.ports, is_removed);
    std::erase_if(one.port_names, is_removed);
    one.device = device.ports.empty() ? nullptr : &device;
  }
  if (!ends.empty()) follow_cables(wiring);
}

}  // namespace railyard::inference
