// What the previous map adds to a scan. An outage must not look like a new design, and a cable of
// which nothing is heard is taken to be as it was.

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "topo/infer/lldp.h"
#include "topo/infer/survey.h"

namespace railyard {
namespace inference {
namespace {

// Cables that nothing confirms or denies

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

/// The switches of `previous` about which `scanned` says nothing: those of each subnet of which it
/// has no switch, or only one leaf with no uplink.
std::unordered_set<Guid> unseen_switches(const RailMap& previous, const Cabling& scanned) {
  std::unordered_map<Guid, const Device*> present;
  for (const Device& device : scanned.devices) {
    if (device.kind == DeviceKind::Switch) present.emplace(device.guid, &device);
  }
  const auto is_present = [&](const Switch& one) { return present.contains(one.guid); };
  // Each Ethernet host tells of its own links.
  const auto is_told_of = [&](const Switch& one) { return one.ethernet || is_present(one); };
  // A scan that has none of them is of another fabric.
  const auto count = std::ranges::count_if(previous.switches, is_told_of);
  if (count == 0 || count == std::ssize(previous.switches)) return {};

  const std::vector<std::uint32_t> subnets = SwitchGraph(previous).subnets();
  const auto is_trunk = [&](const Port& port) {
    return scanned.devices[port.peer].kind == DeviceKind::Switch;
  };
  std::map<std::uint32_t, SubnetView> views;
  for (std::size_t i = 0; i < subnets.size(); ++i) {
    const Switch& one = previous.switches[i];
    if (one.ethernet) continue;
    SubnetView& view = views[subnets[i]];
    if (!is_present(one)) {
      view.missing.push_back(one.guid);
      continue;
    }
    ++view.seen;
    view.leads_on = view.leads_on || one.tier > kLeaf ||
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

/// The scanning host knows that much of its own port.
bool is_unlinked(const InferInput& input, const RailPort& port) {
  const IdlePort* own = idle_port(input, port.guid);
  return own != nullptr && !own->linked;
}

/// The GUID of the adapter that stands for a port of the previous map. A RoCE port has the one that
/// LLDP would give it, so that its cable keeps its history.
Guid recalled_adapter(const Host& host, const RailPort& old) {
  if (is_ethernet(old.rate) && !old.hca.empty())
    return adapter_guid(host.name, old.hca, old.hca_port);
  return adapter_guid(host.name, std::to_string(index_of(old.leaf.value_or(SwitchId{}))),
                      old.leaf_port);
}

class CableRecall {
 public:
  CableRecall(Cabling& fabric, const InferInput& input, std::unordered_set<Guid> unseen)
      : fabric_(fabric), input_(input), previous_(*input.previous), unseen_(std::move(unseen)) {
    for (const Device& device : fabric.devices) {
      positions_.emplace(device.guid, &device - fabric.devices.data());
      if (device.ethernet && device.kind == DeviceKind::Adapter && !device.partly_known)
        hosts_with_table_.emplace(read_given_name(device.description).host);
    }
  }

  void run() {
    for (const Switch& old : previous_.switches) {
      if (unseen_.contains(old.guid)) switch_for(old);
    }
    const KnownHosts known(input_);
    for (const Host& host : known.hosts) {
      if (host.before == nullptr) continue;
      for (const RailPort& old : host.before->ports) {
        if (old.leaf) recall(host, old, previous_.at(*old.leaf));
      }
    }
    for (const Trunk& trunk : previous_.trunks) {
      const Switch& a = previous_.at(trunk.a);
      const Switch& b = previous_.at(trunk.b);
      if (!unseen_.contains(a.guid) && !unseen_.contains(b.guid)) continue;
      const std::uint32_t near = switch_for(a);
      const std::uint32_t far = switch_for(b);
      for (std::size_t i = 0; i < trunk.cables; ++i) {
        add_cable(fabric_, near,
                  {.number = made_up_port(near), .peer = far, .peer_port = made_up_port(far)});
      }
    }
  }

 private:
  /// The host's own word comes first. Without it, a cable stays unless it was down, or a source
  /// that would have shown it is at hand.
  void recall(const Host& host, const RailPort& old, const Switch& leaf) {
    if (leaf.ethernet ? positions_.contains(recalled_adapter(host, old))
                      : !unseen_.contains(leaf.guid))
      return;
    if (leaf.ethernet && host.inventory != nullptr && has_ethernet_links(*host.inventory)) {
      for (const RoceCable& cable : roce_cables(*host.inventory)) {
        if (cable.hca->name == old.hca && cable.number == old.hca_port && cable.link->up)
          add(host, old, leaf, &cable);
      }
      return;
    }
    const auto known = positions_.find(leaf.guid);
    const bool has_table =
        hosts_with_table_.contains(host.name) ||
        (known != positions_.end() && !fabric_.devices[known->second].partly_known);
    const bool denied = leaf.ethernet ? has_table : is_unlinked(input_, old);
    if (!denied && old.health != Health::Down) add(host, old, leaf, nullptr);
  }

  /// `own` is the cable in the host's inventory, or null.
  void add(const Host& host, const RailPort& old, const Switch& leaf, const RoceCable* own) {
    Port port{.number = old.hca_port,
              .guid = old.guid,
              .rate = old.rate,
              .state = PortState::Active,
              .peer = switch_for(leaf),
              .peer_port = old.leaf_port};
    if (own != nullptr && own->guid() != Guid{}) port.guid = own->guid();
    if (own != nullptr && own->link->gbps > 0) port.rate = ethernet_rate(own->link->gbps);
    Device adapter{.kind = DeviceKind::Adapter,
                   .guid = recalled_adapter(host, old),
                   .ethernet = leaf.ethernet,
                   .recalled = true};
    if (leaf.ethernet) {
      adapter.system_guid = own != nullptr ? card_guid(*own->hca) : card_guid(old.hca);
      adapter.port_names = {{port.number, own != nullptr ? own->link->netdev : old.hca}};
      // Another cable may have been heard on that port since.
      port.peer_port =
          name_port(fabric_.devices[port.peer], port_word(leaf.port_names, old.leaf_port));
    }
    add_cable(fabric_, add_device(fabric_, std::move(adapter)), port);
  }

  std::uint32_t switch_for(const Switch& old) {
    const auto [entry, is_new] = positions_.emplace(old.guid, fabric_.devices.size());
    if (is_new) {
      add_device(fabric_, {.guid = old.guid,
                           .description = old.name,
                           .ethernet = old.ethernet,
                           .partly_known = old.ethernet,
                           .recalled = true});
    }
    return entry->second;
  }

  /// The map does not keep the ports of trunks. No InfiniBand port has such a number.
  std::uint16_t made_up_port(std::uint32_t position) const {
    return std::max<std::uint16_t>(fabric_.devices[position].port_count, UINT8_MAX) + 1;
  }

  Cabling& fabric_;
  const InferInput& input_;
  const RailMap& previous_;
  const std::unordered_set<Guid> unseen_;
  std::unordered_map<Guid, std::uint32_t> positions_;
  std::unordered_set<std::string> hosts_with_table_;
};

// Ports and subnets that the scan lacks

bool replaces(const HostPort& now, const HostPort& lost) {
  if (now.leaf == lost.leaf && now.leaf_port == lost.leaf_port) return true;
  if (now.hca_port != lost.hca_port) return false;
  if (now.hca.empty() || lost.hca.empty()) return now.guid != Guid{} && now.guid == lost.guid;
  return device_name(now.hca) == device_name(lost.hca);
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

HostPort lacking_port(const Host& host, const RailPort& old, std::uint32_t leaf,
                      const std::unordered_map<Guid, HostPort>& recalled) {
  const auto found = recalled.empty() ? recalled.end() : recalled.find(recalled_adapter(host, old));
  HostPort port = found != recalled.end() ? found->second
                                          : HostPort{.guid = old.guid,
                                                     .leaf = leaf,
                                                     .hca_port = old.hca_port,
                                                     .leaf_port = old.leaf_port,
                                                     .rate = old.rate};
  port.inventoried = inventoried_hca(host, old);
  port.hca = port.inventoried == nullptr ? old.hca : port.inventoried->name;
  return port;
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

void add_gone_switches(const RailMap& previous, std::vector<WiredSwitch>& switches) {
  std::unordered_map<Guid, std::size_t> positions;
  for (std::size_t i = 0; i < switches.size(); ++i) positions.emplace(switches[i].guid, i);
  for (const Switch& old : previous.switches) {
    const auto [entry, is_missing] = positions.emplace(old.guid, switches.size());
    if (is_missing) {
      switches.push_back(
          {.guid = old.guid, .name = old.name, .present = false, .ethernet = old.ethernet});
    }
    std::vector<PortName>& names = switches[entry->second].port_names;
    std::ranges::set_union(std::exchange(names, {}), old.port_names, std::back_inserter(names), {},
                           &PortName::number, &PortName::number);
  }
}

void restore_ports(std::span<Host> hosts, const HostSurvey& survey,
                   const std::unordered_map<Guid, HostPort>& recalled) {
  std::unordered_set<Guid> on_fabric;
  for (const HostPort& port : survey.unnamed) on_fabric.insert(port.guid);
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
      const Guid leaf = survey.input.previous->at(*old.leaf).guid;
      HostPort port = lacking_port(host, old, survey.wiring.of_guid.at(leaf), recalled);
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
    if (wired.is_unseen()) by_subnet[wired.subnet].insert(SwitchId{i});
    one.uplink_gbps = before.at(one.guid)->uplink_gbps;
    one.downlink_gbps = before.at(one.guid)->downlink_gbps;
    names.insert(one.name);
  }
  for (Node& node : map.nodes) {
    for (RailPort& port : node.ports) {
      if (!port.leaf || is_unlinked(survey.input, port)) continue;
      port.stale = port.stale || wiring[wiring.of_guid.at(map.at(*port.leaf).guid)].is_unseen();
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

void recall_cables(Cabling& scanned, const InferInput& input) {
  // No scan has ever shown a listed map's cables.
  if (input.previous == nullptr || is_listed(*input.previous)) return;
  std::unordered_set<Guid> unseen = inference::unseen_switches(*input.previous, scanned);
  if (unseen.empty() && std::ranges::none_of(input.previous->switches, &Switch::ethernet)) return;
  inference::CableRecall(scanned, input, std::move(unseen)).run();
}

}  // namespace railyard
