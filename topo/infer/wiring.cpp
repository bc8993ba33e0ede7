#include "topo/infer/wiring.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>
#include <utility>

#include "topo/base/disjoint_sets.h"
#include "topo/base/error.h"
#include "topo/infer/survey.h"

namespace railyard::inference {
namespace {

constexpr std::uint16_t kAggregationNodeId = 0xcf09;
/// What a name may grow by where several switches have it.
constexpr std::size_t kRoomForGuid = 32;

std::vector<Bundle> bundles_of(const WiredSwitch& one, std::uint32_t own) {
  std::map<std::uint32_t, Bundle> by_peer;
  for (const Cable& cable : one.cables) {
    if (cable.peer == kNone || cable.peer == own) continue;
    Bundle& bundle = by_peer.try_emplace(cable.peer, Bundle{.peer = cable.peer}).first->second;
    ++bundle.cables;
    if (cable.working) ++bundle.working;
  }
  return collect(by_peer, [](const auto& entry) { return entry.second; });
}

std::uint16_t model_of(const WiredSwitch& one) {
  if (one.device != nullptr && one.device->device_id != 0) return one.device->device_id;
  Speed best = Speed::Unknown;
  for (const Cable& cable : one.cables) best = std::max(best, cable.rate.speed);
  return static_cast<std::uint16_t>(best);
}

/// The chips of a director share its system GUID, and are cabled to each other.
void find_chassis(Wiring& wiring) {
  const auto system_of = [&](std::uint32_t i) {
    return wiring[i].device == nullptr ? Guid{} : wiring[i].device->system_guid;
  };
  DisjointSets chassis(wiring.size());
  for (std::uint32_t i = 0; i < wiring.size(); ++i) {
    wiring.switches[i].chassis = kNone;
    for (const Bundle& bundle : wiring[i].bundles) {
      if (system_of(i) == Guid{} || system_of(i) != system_of(bundle.peer)) continue;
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
    if (!one.present) continue;
    if (input.names.contains(one.guid)) one.name = input.names.at(one.guid);
    one.name.resize(std::min(one.name.size(), kMaxNameLength - kRoomForGuid));
    one.stem = name_stem(one.name);
    ++uses[one.name];
  }
  std::unordered_set<std::string> taken;
  for (WiredSwitch& one : wiring.switches) {
    const std::string id = "S-" + to_string(one.guid).substr(2);
    if (one.name.empty()) {
      one.name = id;
    } else if (one.present && uses[one.name] > 1) {
      one.name += " " + id;
    }
    for (std::size_t copy = 1; !taken.insert(one.name).second; ++copy) {
      one.name = copy == 1 ? id : id + "-" + std::to_string(copy);
    }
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
    if (!wiring[i].lacks_table() || !wiring[i].present) continue;
    if (wiring[i].adapters > 0 && !wiring[i].bundles.empty()) continue;
    if (open == kNone) open = i;
    joined.join(open, i);
  }
  std::vector<bool> stale(wiring.size());
  for (std::uint32_t i = 0; i < wiring.size(); ++i) {
    if (wiring[i].is_unseen()) stale[joined.find(i)] = true;
  }
  for (std::uint32_t i = 0; i < wiring.size(); ++i) {
    WiredSwitch& one = wiring.switches[i];
    one.subnet = joined.find(i);
    one.open = open != kNone && one.subnet == joined.find(open);
    one.stale = stale[one.subnet];
  }
}

/// Fills in all that follows from the switches' cables.
void follow_cables(Wiring& wiring) {
  for (std::uint32_t i = 0; i < wiring.size(); ++i) {
    WiredSwitch& one = wiring.switches[i];
    one.bundles = bundles_of(one, i);
    one.adapters = std::ranges::count_if(one.cables, &Cable::to_host);
    one.model = model_of(one);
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
std::vector<PlaneOfSwitch> planes_of_switches(const Cabling& fabric, const Wiring& wiring) {
  std::map<std::uint32_t, Tally<std::uint16_t>> reached;
  for (const Device& device : fabric.devices) {
    if (device.kind != DeviceKind::Adapter || device.ports.size() < 2) continue;
    for (const Port& port : device.ports) {
      const Device& leaf = fabric.devices[port.peer];
      if (leaf.kind != DeviceKind::Switch || port.guid == Guid{}) continue;
      if (std::ranges::count(device.ports, port.guid, &Port::guid) > 1) {
        reached[wiring.of_guid.at(leaf.guid)].add(port.number);
      }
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
void remove_links_between_planes(const Cabling& fabric, Wiring& wiring) {
  const std::vector<PlaneOfSwitch> planes = planes_of_switches(fabric, wiring);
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
  remove_cables(wiring, [&](std::uint32_t own, const Cable& cable) {
    const std::uint32_t peer = cable.peer;
    return peer != kNone &&
           (joins_planes(own, peer) ||
            (chassis.contains(wiring[own].chassis) && wiring[peer].chassis == wiring[own].chassis));
  });
}

void add_scanned_cables(const Cabling& fabric, WiredSwitch& one, const Wiring& wiring) {
  one.cables.reserve(one.device->ports.size());
  for (const Port& port : one.device->ports) {
    const Device& far = fabric.devices[port.peer];
    const bool to_sharp = is_aggregation_node(far);
    one.sharp = one.sharp || to_sharp;
    one.cables.push_back(
        {.port = port.number,
         .peer_port = port.peer_port,
         .peer = far.kind == DeviceKind::Switch ? wiring.of_guid.at(far.guid) : kNone,
         .to_host = far.kind == DeviceKind::Adapter && !to_sharp,
         .working = is_usable(port.state),
         .rate = port.rate,
         .router = far.kind == DeviceKind::Router ? far.guid : Guid{}});
  }
}

}  // namespace

const Cable* WiredSwitch::cable_at(std::uint16_t port) const {
  const auto found = std::ranges::find(cables, port, &Cable::port);
  return found == cables.end() ? nullptr : &*found;
}

bool WiredSwitch::is_cabled_to(std::uint32_t peer) const {
  return std::ranges::binary_search(bundles, peer, {}, &Bundle::peer);
}

bool is_aggregation_node(const Device& device) {
  return device.kind == DeviceKind::Adapter &&
         (device.device_id == kAggregationNodeId ||
          device.description.find("Aggregation Node") != std::string::npos);
}

Wiring trace_wiring(const Cabling& fabric, const InferInput& input) {
  Wiring wiring;
  for (const Device& device : fabric.devices) {
    if (device.kind != DeviceKind::Switch) continue;
    wiring.switches.push_back({.guid = device.guid,
                               .name = device.description,
                               .device = &device,
                               .ethernet = device.ethernet,
                               .port_names = device.port_names});
  }
  if (input.previous != nullptr) add_gone_switches(*input.previous, wiring.switches);
  std::ranges::sort(wiring.switches, {},
                    [](const WiredSwitch& one) { return std::pair(!one.present, one.guid); });
  for (std::uint32_t i = 0; i < wiring.size(); ++i) wiring.of_guid.emplace(wiring[i].guid, i);
  for (WiredSwitch& one : wiring.switches) {
    if (one.device != nullptr) add_scanned_cables(fabric, one, wiring);
  }
  follow_cables(wiring);
  remove_links_between_planes(fabric, wiring);
  name_switches(wiring, input);
  return wiring;
}

void remove_cables(Wiring& wiring,
                   const std::function<bool(std::uint32_t, const Cable&)>& unwanted) {
  std::map<std::uint32_t, std::set<std::uint16_t>> ends;
  for (std::uint32_t own = 0; own < wiring.size(); ++own) {
    for (const Cable& cable : wiring[own].cables) {
      if (!unwanted(own, cable)) continue;
      ends[own].insert(cable.port);
      if (cable.peer != kNone) ends[cable.peer].insert(cable.peer_port);
    }
  }
  for (const auto& entry : ends) {
    WiredSwitch& one = wiring.switches[entry.first];
    std::erase_if(one.cables,
                  [&](const Cable& cable) { return entry.second.contains(cable.port); });
    std::erase_if(one.port_names,
                  [&](const PortName& name) { return entry.second.contains(name.number); });
    one.present = !one.cables.empty();
  }
  if (!ends.empty()) follow_cables(wiring);
}

}  // namespace railyard::inference
