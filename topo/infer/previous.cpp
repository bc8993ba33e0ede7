#include "topo/infer/previous.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "topo/model/map_queries.h"

namespace railyard {
namespace {

/// What a scan shows of one subnet of the previous map.
struct SubnetView {
  std::vector<Guid> missing;
  std::size_t seen = 0;
  /// A switch that is seen has an uplink, or is above the leaves.
  bool leads_on = false;
  bool has_leaves = false;
  /// The nodes' ports on the missing switches that have vanished, less those that are now seen
  /// elsewhere.
  std::ptrdiff_t vanished_lead = 0;
};

}  // namespace

std::unordered_set<Guid> unseen_switches(const RailMap& previous, const Cabling& scanned) {
  // A listing does not depend on one host's link.
  if (is_listed(previous)) return {};
  std::unordered_map<Guid, const Device*> present;
  for (const Device& device : scanned.devices) {
    if (device.kind == DeviceKind::Switch) present.emplace(device.guid, &device);
  }
  const auto is_present = [&](const Switch& one) { return present.contains(one.guid); };
  // A scan that has none of them is of another fabric.
  const auto count = std::ranges::count_if(previous.switches, is_present);
  if (count == 0 || count == std::ssize(previous.switches)) return {};

  const std::vector<std::uint32_t> subnets = SwitchGraph(previous).subnets();
  const auto is_trunk = [&](const Port& port) {
    return scanned.devices[port.peer].kind == DeviceKind::Switch;
  };
  std::map<std::uint32_t, SubnetView> views;
  for (std::size_t i = 0; i < subnets.size(); ++i) {
    const Switch& one = previous.switches[i];
    // Each Ethernet host tells of its own links.
    if (one.ethernet) continue;
    SubnetView& view = views[subnets[i]];
    if (!is_present(one)) {
      view.missing.push_back(one.guid);
      continue;
    }
    ++view.seen;
    view.leads_on = view.leads_on || one.tier > inference::kLeaf ||
                    std::ranges::any_of(present[one.guid]->ports, is_trunk);
  }
  for (const Group& group : previous.groups) {
    for (const std::optional<SwitchId>& leaf : group.leaves) {
      if (leaf) views[subnets[index_of(*leaf)]].has_leaves = true;
    }
  }
  std::set<std::pair<Guid, std::uint16_t>> ports_seen;
  for (const Device& device : scanned.devices) {
    for (const Port& port : device.ports) {
      if (device.kind == DeviceKind::Adapter) ports_seen.emplace(port.guid, port.number);
    }
  }
  for (const Node& node : previous.nodes) {
    for (const RailPort& port : node.ports) {
      if (!port.leaf || is_present(previous.at(*port.leaf))) continue;
      views[subnets[index_of(*port.leaf)]].vanished_lead +=
          ports_seen.contains({port.guid, port.hca_port}) ? -1 : 1;
    }
  }
  std::unordered_set<Guid> unseen;
  for (const auto& [subnet, view] : views) {
    if (view.seen > 1 || view.leads_on || !view.has_leaves || view.vanished_lead <= 0) continue;
    unseen.insert(view.missing.begin(), view.missing.end());
  }
  return unseen;
}

namespace inference {
namespace {

bool replaces(const HostPort& now, const HostPort& lost) {
  if (now.leaf == lost.leaf && now.leaf_port == lost.leaf_port) return true;
  return !now.hca.empty() && device_name(now.hca) == device_name(lost.hca) &&
         now.hca_port == lost.hca_port;
}

/// A RoCE port has no GUID while its interface is turned off.
const Hca* inventoried_hca(const Host& host, const RailPort& old) {
  if (host.inventory == nullptr) return nullptr;
  for (const Hca& hca : host.inventory->hcas) {
    if (std::ranges::count(hca.ports, old.guid, &HcaPort::guid) > 0) return &hca;
    if (is_ethernet(old.rate) && hca.name == old.hca) return &hca;
  }
  return nullptr;
}

/// The scanning host knows that much of its own port.
bool is_unlinked(const InferInput& input, const RailPort& port) {
  const IdlePort* own = idle_port(input, port.guid);
  return own != nullptr && !own->linked;
}

HostPort recalled_port(const Host& host, const RailPort& old, const Wiring& wiring,
                       std::uint32_t leaf) {
  const Hca* hca = inventoried_hca(host, old);
  const bool linked = wiring[leaf].remembered && wiring[leaf].cable_at(old.leaf_port) != nullptr;
  return {.hca = hca == nullptr ? old.hca : hca->name,
          .guid = old.guid,
          .inventoried = hca,
          .cable = linked ? CableState::Remembered : CableState::Down,
          .leaf = leaf,
          .hca_port = old.hca_port,
          .leaf_port = old.leaf_port,
          .rate = old.rate,
          .working = linked};
}

/// Says which cable to check, by all that is known of the scanning host's ports.
Finding missing_subnet(const RailMap& map, const InferInput& input,
                       const std::set<SwitchId>& switches) {
  Finding finding{.kind = FindingKind::MissingSubnet};
  std::set<std::string> rails;
  std::string cable;
  for (const Node& node : map.nodes) {
    for (const RailPort& port : node.ports) {
      if (!port.leaf || !switches.contains(*port.leaf)) continue;
      rails.insert(map.at(port.cabled_rail).name);
      if (finding.hca.empty()) finding.hca = port.hca;
      if (idle_port(input, port.guid) == nullptr) continue;
      finding = {finding.kind, "", node.name, port.hca, map.at(*port.leaf).name, port.leaf_port};
      cable = node.name + " " + port.hca;
    }
  }
  std::vector<std::string> idle;
  for (const IdlePort& port : input.idle_ports) {
    idle.push_back(port.name);
    for (const SwitchId id : switches) {
      if (!cable.empty() || map.at(id).guid != port.far_switch) continue;
      finding.switch_name = map.at(id).name;
      finding.port = port.far_port;
      cable = "the scanning host's " + port.name;
    }
  }
  std::string repair = "check the scanning host's link to that subnet, and the uplinks of its leaf";
  if (!cable.empty()) {
    repair = fmt::format("check the cable from {} to {} port {}", cable, finding.switch_name,
                         finding.port.value_or(0));
  } else if (!idle.empty()) {
    repair = "check the cable of the scanning host's " + brief_list(idle);
  }
  finding.message = fmt::format(
      "the scan cannot see the subnet of {}, so the map keeps the last known state of {} there, "
      "which is stale; {}",
      map.at(*switches.begin()).name, brief_list({rails.begin(), rails.end()}), repair);
  return finding;
}

}  // namespace

const IdlePort* idle_port(const InferInput& input, Guid guid) {
  const auto found = std::ranges::find(input.idle_ports, guid, &IdlePort::guid);
  return guid == Guid{} || found == input.idle_ports.end() ? nullptr : &*found;
}

void recall_switches(const Cabling& scanned, const RailMap& previous,
                     std::vector<WiredSwitch>& switches) {
  const std::unordered_set<Guid> unseen = unseen_switches(previous, scanned);
  std::unordered_map<Guid, std::size_t> positions;
  for (std::size_t i = 0; i < switches.size(); ++i) positions.emplace(switches[i].guid, i);
  for (const Switch& old : previous.switches) {
    const auto [entry, is_missing] = positions.emplace(old.guid, switches.size());
    if (is_missing) {
      const bool remembered = unseen.contains(old.guid);
      switches.push_back({.guid = old.guid,
                          .name = old.name,
                          .present = remembered,
                          .remembered = remembered,
                          .ethernet = old.ethernet});
    }
    std::vector<PortName>& names = switches[entry->second].port_names;
    std::ranges::set_union(std::exchange(names, {}), old.port_names, std::back_inserter(names), {},
                           &PortName::number, &PortName::number);
  }
}

void recall_cables(const InferInput& input, Wiring& wiring) {
  const RailMap& previous = *input.previous;
  const std::vector<std::uint32_t> now =
      collect(previous.switches, [&](const Switch& old) { return wiring.of_guid.at(old.guid); });
  for (const Node& node : previous.nodes) {
    for (const RailPort& port : node.ports) {
      if (!port.leaf || port.health == Health::Down || is_unlinked(input, port)) continue;
      WiredSwitch& leaf = wiring.switches[now[index_of(*port.leaf)]];
      if (leaf.remembered)
        leaf.cables.push_back({.port = port.leaf_port, .to_host = true, .rate = port.rate});
    }
  }
  for (const Trunk& trunk : previous.trunks) {
    const std::uint32_t a = now[index_of(trunk.a)];
    const std::uint32_t b = now[index_of(trunk.b)];
    if (!wiring[a].remembered && !wiring[b].remembered) continue;
    std::fill_n(std::back_inserter(wiring.switches[a].cables), trunk.cables, Cable{.peer = b});
    std::fill_n(std::back_inserter(wiring.switches[b].cables), trunk.cables, Cable{.peer = a});
  }
}

void recall_ports(std::span<Host> hosts, std::span<const HostPort> unnamed, const Wiring& wiring,
                  const RailMap& previous) {
  std::unordered_set<Guid> on_fabric;
  for (const HostPort& port : unnamed) on_fabric.insert(port.guid);
  for (const Host& host : hosts) {
    for (const HostPort& port : host.ports) on_fabric.insert(port.guid);
  }
  const auto is_seen = [&](const RailPort& port) { return on_fabric.contains(port.guid); };
  for (Host& host : hosts) {
    if (host.before == nullptr) continue;
    if (host.ports.empty()) {
      // Its adapters now go by another name.
      if (std::ranges::any_of(host.before->ports, is_seen)) continue;
      host.identity = host.before->identity;
    }
    std::vector<HostPort> lost;
    for (const RailPort& old : host.before->ports) {
      if (!old.leaf) continue;
      HostPort port =
          recalled_port(host, old, wiring, wiring.of_guid.at(previous.at(*old.leaf).guid));
      // The cables of a bond share a GUID, and so do those of a port's planes.
      const bool has_fellows = (is_ethernet(old.rate) || port.on_fabric()) &&
                               std::ranges::count(host.ports, old.guid, &HostPort::guid) > 0;
      if (is_seen(old) && !has_fellows) continue;
      const auto stands_in = [&](const HostPort& now) { return replaces(now, port); };
      if (std::ranges::none_of(host.ports, stands_in)) lost.push_back(std::move(port));
    }
    host.ports.insert(host.ports.end(), lost.begin(), lost.end());
  }
}

std::vector<Switch> lost_switches(const Survey& survey) {
  const RailMap* previous = survey.input.previous;
  std::vector<Switch> lost;
  if (previous == nullptr) return lost;
  std::unordered_set<Guid> known;
  for (const Switch& old : previous->switches) known.insert(old.guid);
  std::map<std::uint8_t, std::size_t> newcomers;
  for (std::uint32_t i = 0; i < survey.wiring.size(); ++i) {
    if (!known.contains(survey.wiring[i].guid)) ++newcomers[survey.tiers.of[i]];
  }
  // With no table of a switch, nothing could show an Ethernet spine.
  const bool has_tables = std::ranges::any_of(survey.wiring.switches, [](const WiredSwitch& one) {
    return one.ethernet && one.present && !one.lacks_table();
  });
  for (const Switch& old : previous->switches) {
    if (old.ethernet && !has_tables) continue;
    if (old.tier < kSpine || survey.wiring.is_present(survey.wiring.of_guid.at(old.guid))) continue;
    if (newcomers[old.tier] == 0) {
      lost.push_back(old);
    } else {
      --newcomers[old.tier];
    }
  }
  return lost;
}

void describe_stale_subnets(const Survey& survey, RailMap& map) {
  const Wiring& wiring = survey.wiring;
  if (std::ranges::none_of(wiring.switches, &WiredSwitch::stale)) return;
  const RailMap& previous = *survey.input.previous;
  std::unordered_map<Guid, const Switch*> before;
  for (const Switch& one : previous.switches) before.emplace(one.guid, &one);
  std::set<std::string> names;
  std::map<std::uint32_t, std::set<SwitchId>> by_subnet;
  for (std::uint32_t i = 0; i < map.switches.size(); ++i) {
    Switch& one = map.switches[i];
    const WiredSwitch& wired = wiring[wiring.of_guid.at(one.guid)];
    if (!wired.stale || !before.contains(one.guid)) continue;
    if (wired.remembered) by_subnet[wired.subnet].insert(SwitchId{i});
    one.uplink_gbps = before.at(one.guid)->uplink_gbps;
    one.downlink_gbps = before.at(one.guid)->downlink_gbps;
    names.insert(one.name);
  }
  for (Node& node : map.nodes) {
    for (RailPort& port : node.ports) {
      if (!port.leaf || is_unlinked(survey.input, port)) continue;
      port.stale = port.stale || wiring[wiring.of_guid.at(map.at(*port.leaf).guid)].remembered;
    }
  }
  if (map.fabrics.size() == previous.fabrics.size()) map.fabrics = previous.fabrics;
  std::ranges::copy_if(previous.findings, std::back_inserter(map.findings),
                       [&](const Finding& old) {
                         const bool of_cables = old.kind == FindingKind::LostUplinks ||
                                                old.kind == FindingKind::SlowLink ||
                                                old.kind == FindingKind::MiscabledUplink;
                         return of_cables && old.node.empty() && names.contains(old.switch_name);
                       });
  for (const auto& entry : by_subnet)
    map.findings.push_back(missing_subnet(map, survey.input, entry.second));
}

}  // namespace inference
}  // namespace railyard
