#include "topo/infer/previous.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <numeric>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "topo/infer/findings.h"
#include "topo/model/inventory.h"
#include "topo/model/map_queries.h"

namespace railyard {
namespace {

/// No real switch has a port of this number or above.
constexpr std::uint16_t kFirstMadeUpPort = 1000;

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

class CablingBuilder {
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
    view.leads_on =
        view.leads_on || one.tier > 1 || std::ranges::any_of(present[one.guid]->ports, is_trunk);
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

HostPort lost_port(const Host& host, const RailPort& old, std::uint32_t leaf) {
  const Hca* hca = inventoried_hca(host, old);
  return {.hca = hca == nullptr ? old.hca : hca->name,
          .guid = old.guid,
          .inventoried = hca,
          .leaf = leaf,
          .hca_port = old.hca_port,
          .leaf_port = old.leaf_port,
          .rate = old.rate};
}

}  // namespace

void remember_lost_ports(std::span<Host> hosts, std::span<const HostPort> unnamed,
                         const Wiring& wiring, const RailMap& previous) {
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
      // The cables of a bond share a GUID.
      const bool bonded =
          is_ethernet(old.rate) && std::ranges::count(host.ports, old.guid, &HostPort::guid) > 0;
      if (!old.leaf || (is_seen(old) && !bonded)) continue;
      HostPort port = lost_port(host, old, wiring.of_guid.at(previous.at(*old.leaf).guid));
      const auto stands_in = [&](const HostPort& now) { return replaces(now, port); };
      if (std::ranges::none_of(host.ports, stands_in)) lost.push_back(std::move(port));
    }
    host.ports.insert(host.ports.end(), lost.begin(), lost.end());
  }
}

std::vector<std::uint32_t> rail_numbers_as_before(std::span<const Host> hosts,
                                                  std::uint32_t rails) {
  std::vector<Tally<std::uint32_t>> votes(rails);
  for (const Host& host : hosts) {
    if (host.width != rails || host.before == nullptr || host.before->ports.size() != rails)
      continue;
    for (const HostPort& port : host.ports) {
      const auto old = std::ranges::find_if(host.before->ports, [&](const RailPort& one) {
        return one.guid == port.guid && one.hca_port == port.hca_port;
      });
      if (port.guid == Guid{} || old == host.before->ports.end()) continue;
      votes[port.position].add(static_cast<std::uint32_t>(old - host.before->ports.begin()));
    }
  }
  std::vector<std::uint32_t> numbers(rails);
  for (std::uint32_t rail = 0; rail < rails; ++rail) numbers[rail] = votes[rail].winner(rail);
  if (to_id_set(numbers).size() != rails) std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

Cabling with_unseen(const Cabling& scanned, const InferInput& input,
                    const std::unordered_set<Guid>& unseen) {
  const RailMap& previous = *input.previous;
  CablingBuilder recalled;
  for (const Node& node : previous.nodes) {
    for (const RailPort& port : node.ports) {
      if (!is_on_unseen(previous, port, unseen) || port.health == Health::Down) continue;
      if (is_unlinked(input, port)) continue;
      // With no description, the port is identified by its GUID.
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
