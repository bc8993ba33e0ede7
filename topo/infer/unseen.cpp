#include "topo/infer/unseen.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <unordered_map>

#include "topo/infer/findings.h"
#include "topo/model/hops.h"
#include "topo/model/map_queries.h"

namespace railyard {
namespace {

/// No real switch has a port of this number or above.
constexpr std::uint16_t kFirstMadeUpPort = 1000;

/// What a scan shows of one subnet of the previous map.
struct SubnetSight {
  std::vector<Guid> missing;
  std::size_t seen = 0;
  /// Any of those seen is more than a leaf with no uplink.
  bool leads_on = false;
  bool has_leaves = false;
  /// The nodes' ports on the missing switches that have vanished, less those that are now seen
  /// elsewhere.
  std::ptrdiff_t vanished_lead = 0;
};

const IdlePort* idle_port(const InferInput& input, Guid guid) {
  const auto found = std::ranges::find(input.idle_ports, guid, &IdlePort::guid);
  return guid == Guid{} || found == input.idle_ports.end() ? nullptr : &*found;
}

/// The scanning host knows that much of its own port.
bool is_unlinked(const InferInput& input, const RailPort& port) {
  const IdlePort* own = idle_port(input, port.guid);
  return own != nullptr && !own->linked;
}

bool is_on_unseen(const RailMap& map, const RailPort& port,
                  const std::unordered_set<Guid>& unseen) {
  return port.leaf && unseen.contains(map.at(*port.leaf).guid);
}

class Recollection {
 public:
  /// A GUID names one device, as in any Cabling.
  std::uint32_t device(DeviceKind kind, Guid guid, const std::string& description) {
    const auto [entry, added] = positions_.try_emplace(guid, cabling_.devices.size());
    if (added) cabling_.devices.push_back({.kind = kind, .guid = guid, .description = description});
    return entry->second;
  }

  std::uint32_t device(const Switch& one) { return device(DeviceKind::Switch, one.guid, one.name); }

  std::uint16_t made_up_port(std::uint32_t at) const {
    return std::max<std::uint16_t>(cabling_.devices[at].port_count + 1, kFirstMadeUpPort);
  }

  /// `near` has its peer and peer_port set.
  void cable(std::uint32_t from, const Port& near) {
    Device& far = cabling_.devices[near.peer];
    if (find_port(cabling_.devices[from], near.number) || find_port(far, near.peer_port)) return;
    insert_port(cabling_.devices[from], near);
    insert_port(
        far, {.number = near.peer_port, .rate = near.rate, .peer = from, .peer_port = near.number});
  }

  Cabling finish() && { return std::move(cabling_); }

 private:
  Cabling cabling_;
  std::unordered_map<Guid, std::uint32_t> positions_;
};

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
    repair = "check the cable of the scanning host's " + inference::brief_list(idle);
  }
  finding.message = fmt::format(
      "the scan cannot see the subnet of {}, so the map keeps the last known state of {} there, "
      "which is stale; {}",
      map.at(*switches.begin()).name, inference::brief_list({rails.begin(), rails.end()}), repair);
  return finding;
}

}  // namespace

std::unordered_set<Guid> unseen_switches(const RailMap& previous, const Cabling& scanned) {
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
  std::map<std::uint32_t, SubnetSight> sights;
  for (std::size_t i = 0; i < subnets.size(); ++i) {
    const Switch& one = previous.switches[i];
    // Each Ethernet host tells of its own links.
    if (one.ethernet) continue;
    SubnetSight& sight = sights[subnets[i]];
    if (!is_present(one)) {
      sight.missing.push_back(one.guid);
      continue;
    }
    ++sight.seen;
    sight.leads_on =
        sight.leads_on || one.tier > 1 || std::ranges::any_of(present[one.guid]->ports, is_trunk);
  }
  for (const Group& group : previous.groups) {
    for (const std::optional<SwitchId>& leaf : group.leaves) {
      if (leaf) sights[subnets[index_of(*leaf)]].has_leaves = true;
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
      sights[subnets[index_of(*port.leaf)]].vanished_lead +=
          ports_seen.contains({port.guid, port.hca_port}) ? -1 : 1;
    }
  }
  std::unordered_set<Guid> unseen;
  for (const auto& [subnet, sight] : sights) {
    if (sight.seen > 1 || sight.leads_on || !sight.has_leaves || sight.vanished_lead <= 0) continue;
    unseen.insert(sight.missing.begin(), sight.missing.end());
  }
  return unseen;
}

namespace inference {

Cabling with_unseen(const Cabling& scanned, const InferInput& input,
                    const std::unordered_set<Guid>& unseen) {
  const RailMap& previous = *input.previous;
  Recollection recalled;
  for (const Node& node : previous.nodes) {
    for (const RailPort& port : node.ports) {
      if (!is_on_unseen(previous, port, unseen) || port.health == Health::Down) continue;
      if (is_unlinked(input, port)) continue;
      // With no description, the census knows the port by its GUID.
      const std::uint32_t leaf = recalled.device(previous.at(port.leaf.value_or(SwitchId{})));
      recalled.cable(recalled.device(DeviceKind::Adapter, port.guid, ""),
                     {.number = port.hca_port,
                      .guid = port.guid,
                      .rate = port.rate,
                      .peer = leaf,
                      .peer_port = port.leaf_port});
    }
  }
  for (const Trunk& trunk : previous.trunks) {
    if (!unseen.contains(previous.at(trunk.a).guid) && !unseen.contains(previous.at(trunk.b).guid))
      continue;
    const std::uint32_t a = recalled.device(previous.at(trunk.a));
    const std::uint32_t b = recalled.device(previous.at(trunk.b));
    for (std::uint16_t i = 0; i < trunk.cables; ++i) {
      recalled.cable(
          a,
          {.number = recalled.made_up_port(a), .peer = b, .peer_port = recalled.made_up_port(b)});
    }
  }
  return merge_cablings({scanned, std::move(recalled).finish()});
}

void mark_unseen(RailMap& map, const InferInput& input, const std::unordered_set<Guid>& unseen) {
  const RailMap& previous = *input.previous;
  std::set<std::string> names;
  std::unordered_map<Guid, const Switch*> before;
  for (const Switch& one : previous.switches) before.emplace(one.guid, &one);
  const std::vector<std::uint32_t> subnets = SwitchGraph(map).subnets();
  std::map<std::uint32_t, std::set<SwitchId>> by_subnet;
  for (std::uint32_t i = 0; i < map.switches.size(); ++i) {
    if (unseen.contains(map.switches[i].guid)) by_subnet[subnets[i]].insert(SwitchId{i});
  }
  for (std::uint32_t i = 0; i < map.switches.size(); ++i) {
    const auto old = before.find(map.switches[i].guid);
    if (!by_subnet.contains(subnets[i]) || old == before.end()) continue;
    map.switches[i].uplink_gbps = old->second->uplink_gbps;
    map.switches[i].downlink_gbps = old->second->downlink_gbps;
    names.insert(map.switches[i].name);
  }
  for (Node& node : map.nodes) {
    for (RailPort& port : node.ports)
      port.stale = port.stale || (is_on_unseen(map, port, unseen) && !is_unlinked(input, port));
  }
  if (map.fabrics.size() == previous.fabrics.size()) map.fabrics = previous.fabrics;

  // The made-up cables between switches have neither their true ports nor rates.
  const auto is_of_trunks = [&](const Finding& finding) {
    const bool of_a_cable = finding.kind == FindingKind::LostUplinks ||
                            finding.kind == FindingKind::SlowLink ||
                            finding.kind == FindingKind::MiscabledUplink;
    return of_a_cable && finding.node.empty() && names.contains(finding.switch_name);
  };
  std::erase_if(map.findings, is_of_trunks);
  std::ranges::copy_if(previous.findings, std::back_inserter(map.findings), is_of_trunks);
  for (const auto& entry : by_subnet) {
    const Finding finding = missing_subnet(map, input, entry.second);
    std::erase_if(map.findings, [&](const Finding& other) {
      return other.kind == FindingKind::MissingRail && other.node == finding.node &&
             other.hca == finding.hca;
    });
    map.findings.push_back(finding);
  }
}

}  // namespace inference
}  // namespace railyard
