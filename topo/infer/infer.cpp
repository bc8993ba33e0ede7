// Runs the steps of inference, and makes the map of their result.

#include "topo/infer/infer.h"

#include <fmt/core.h>

#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/infer/survey.h"

namespace railyard {
namespace inference {
namespace {

/// A fabric stays rail-optimized when a few of its nodes are cabled in another way.
constexpr std::size_t kRailOptimizedPercent = 90;

/// The map's id for each position in Wiring::switches.
using SwitchIds = std::vector<std::optional<SwitchId>>;

SwitchIds add_switches(const Survey& survey, RailMap& map) {
  std::vector<std::uint8_t> tiers = survey.tiers.of;
  for (std::uint32_t i = 0; i < tiers.size(); ++i) {
    // A torus or Dragonfly+ routes through switches that have no node near them.
    tiers[i] = std::min<std::uint32_t>(tiers[i], survey.tiers.form[i].tiers);
  }
  for (const Host& host : survey.hosts) {
    for (const HostPort& port : host.ports) {
      if (port.leaf != kNone && tiers[port.leaf] == 0) tiers[port.leaf] = 1;
    }
  }
  for (const Switch& lost : lost_switches(survey)) {
    tiers[survey.wiring.of_guid.at(lost.guid)] = lost.tier;
  }
  std::vector<std::uint32_t> kept;
  for (std::uint32_t i = 0; i < tiers.size(); ++i) {
    if (tiers[i] != 0) kept.push_back(i);
  }
  std::ranges::sort(kept, {},
                    [&](std::uint32_t i) { return std::pair(tiers[i], survey.wiring[i].guid); });
  SwitchIds ids(tiers.size());
  for (const std::uint32_t i : kept) {
    ids[i] = static_cast<SwitchId>(map.switches.size());
    const WiredSwitch& one = survey.wiring[i];
    map.switches.push_back({.guid = one.guid,
                            .name = one.name,
                            .tier = tiers[i],
                            .ethernet = one.ethernet,
                            .port_names = one.port_names,
                            .routed_network = one.routed_network});
  }
  return ids;
}

/// The commonest rate of the hosts' Ethernet links, or 0. It stands in for those that are unknown.
double usual_ethernet_gbps(const Survey& survey) {
  Tally<double> rates;
  for (const Host& host : survey.hosts) {
    for (const HostPort& port : host.ports) {
      if (host.ethernet && gbps(port.rate) > 0) rates.add(gbps(port.rate));
    }
  }
  return rates.winner();
}

/// Cables within a tier count as uplinks of both ends.
void add_trunks_and_bandwidth(const Survey& survey, const SwitchIds& ids, RailMap& map) {
  const double unrated = usual_ethernet_gbps(survey);
  const auto gbps_of = [&](LinkRate rate) {
    return rate == ethernet_rate(0) ? unrated : gbps(rate);
  };
  for (std::uint32_t i = 0; i < ids.size(); ++i) {
    const std::optional<SwitchId> id = ids[i];
    if (!id) continue;
    Switch& own = map.switches[index_of(*id)];
    for (const Bundle& bundle : survey.wiring[i].bundles) {
      const std::optional<SwitchId> peer = ids[bundle.peer];
      if (peer && *id < *peer) map.trunks.push_back({*id, *peer, bundle.cables});
    }
    for (const Cable& cable : survey.wiring[i].cables) {
      const auto peer = cable.peer == kNone || cable.peer == i ? std::nullopt : ids[cable.peer];
      if (!peer || !cable.working) continue;
      (map.at(*peer).tier < own.tier ? own.downlink_gbps : own.uplink_gbps) += gbps_of(cable.rate);
    }
  }
  std::ranges::sort(map.trunks, {}, [](const Trunk& trunk) { return std::pair(trunk.a, trunk.b); });
  for (const Node& node : map.nodes) {
    for (const RailPort& port : node.ports) {
      if (!port.leaf || port.health == Health::Down) continue;
      map.switches[index_of(*port.leaf)].downlink_gbps += gbps_of(port.rate);
    }
  }
}

RailId cabled_rail(const Survey& survey, const HostGroup& group, const HostPort& port,
                   const std::vector<std::uint32_t>& homes) {
  const auto own = static_cast<RailId>(port.position / group.planes);
  if (port.leaf == kNone) return own;
  for (const HostGroup* owner : {&group, &survey.groups[homes[port.leaf]]}) {
    if (owner->leaves[port.position] == port.leaf) break;
    const auto found = std::ranges::find(owner->leaves, port.leaf);
    if (found != owner->leaves.end())
      return static_cast<RailId>((found - owner->leaves.begin()) / owner->planes);
  }
  return own;
}

Node node_of(const Survey& survey, const HostGroup& group, const Host& host, const SwitchIds& ids,
             const std::vector<std::uint32_t>& homes, const std::set<const HostPort*>& slow) {
  Node node{.name = host.name,
            .group = static_cast<GroupId>(&group - survey.groups.data()),
            .identity = host.identity};
  node.ports.reserve(host.ports.size());
  for (const HostPort& port : host.ports) {
    RailPort& own = node.ports.emplace_back(
        RailPort{.hca = port.hca,
                 .hca_port = port.hca_port,
                 .guid = port.guid,
                 .leaf = port.leaf == kNone ? std::nullopt : ids[port.leaf],
                 .leaf_port = port.leaf_port,
                 .cabled_rail = cabled_rail(survey, group, port, homes),
                 .rate = port.rate,
                 .rail = static_cast<RailId>(port.position / group.planes),
                 .plane = static_cast<std::uint8_t>(port.position % group.planes),
                 .stale = port.is_stale()});
    if (slow.contains(&port)) mark_port(own, FindingKind::SlowLink);
    if (!port.working) mark_port(own, FindingKind::MissingRail);
  }
  return node;
}

/// Returns the host of each node.
std::vector<const Host*> add_groups(const Survey& survey, const SwitchIds& ids,
                                    const std::set<const HostPort*>& slow, RailMap& map) {
  const std::vector<std::uint32_t> homes = home_groups(survey);
  std::vector<const Host*> hosts;
  map.nodes.reserve(survey.hosts.size());
  for (const HostGroup& found : survey.groups) {
    Group group{.name = found.name, .pod = found.pod, .island = found.island};
    group.leaves.resize(found.planes * map.rails.size());
    for (std::size_t at = 0; at < found.leaves.size(); ++at) {
      if (!survey.wiring.is_present(found.leaves[at])) continue;
      group.leaves[at % found.planes * map.rails.size() + at / found.planes] =
          ids[found.leaves[at]];
    }
    for (const Host& host : found.hosts) {
      hosts.push_back(&host);
      group.nodes.push_back(static_cast<NodeId>(map.nodes.size()));
      map.nodes.push_back(node_of(survey, found, host, ids, homes, slow));
    }
    map.groups.push_back(std::move(group));
  }
  return hosts;
}

std::vector<Rail> rails_of_survey(const Survey& survey) {
  std::vector<Rail> rails;
  for (const HostGroup& group : survey.groups) {
    for (const Host& host : group.hosts) {
      while (rails.size() <= host.ports.back().position / group.planes)
        rails.push_back({"rail" + std::to_string(rails.size())});
    }
  }
  const RailMap* previous = survey.input.previous;
  return previous != nullptr && previous->rails.size() == rails.size() ? previous->rails : rails;
}

/// Corrects what the `leaves` of an Ethernet or a listed fabric seem to say of it.
void describe_unscanned(const Survey& survey, const IdSet& leaves, Fabric& fabric) {
  // In a tree whose leaves differ in depth, a leaf's parent hangs on another's.
  if (fabric.source > Source::Links && fabric.shape == Shape::DragonflyPlus)
    fabric.shape = Shape::Irregular;
  std::size_t uplinks = 0;
  std::size_t downlinks = 0;
  for (const std::uint32_t leaf : leaves) {
    const WiredSwitch& one = survey.wiring[leaf];
    const bool apart = one.part != survey.wiring[leaves.front()].part;
    if (one.open && (apart || one.bundles.empty())) fabric.spines_known = false;
    if (!one.has_known_uplinks()) continue;
    downlinks += one.adapters;
    for (const Bundle& bundle : one.bundles) uplinks += bundle.working;
  }
  if (!fabric.spines_known) fabric.hierarchical = true;
  // With no rate at all, the cables are counted.
  if (fabric.oversubscription == 0 && uplinks > 0) {
    fabric.oversubscription = static_cast<double>(downlinks) / static_cast<double>(uplinks);
  }
}

/// Hosts that share a reason share an entry, which keeps the map small.
std::vector<Reason> reasons_of(const Survey& survey) {
  std::map<std::pair<std::string, std::string_view>, std::vector<std::string>> hosts;
  for (const Host& host : survey.hosts) {
    hosts[{"", host.reason}].push_back(host.name);
    for (const auto& [port, reason] : host.rejected) {
      const bool named = !port.hca.empty();
      hosts[{named ? device_label(port) : leaf_port_label(survey.wiring, port), reason}].push_back(
          host.name);
    }
  }
  return collect(hosts, [](const auto& entry) {
    return Reason{std::string(entry.first.second), compress_hostlist(entry.second),
                  entry.first.first};
  });
}

/// What the switches in the subnets of these leaves say, or else what was known. One that adapts
/// decides, since static routes promise the greater gain.
Routing routing_of(const Wiring& wiring, const IdSet& leaves, const Fabric* before) {
  const IdSet subnets =
      to_id_set(collect(leaves, [&](std::uint32_t leaf) { return wiring[leaf].subnet; }));
  Routing routing = before == nullptr ? Routing::Unknown : before->routing;
  for (const WiredSwitch& one : wiring.switches) {
    if (one.device == nullptr || !contains(subnets, one.subnet)) continue;
    if (one.device->routing == Routing::Adaptive) return Routing::Adaptive;
    if (one.device->routing == Routing::Static) routing = Routing::Static;
  }
  return routing;
}

/// What the leaves of one island's groups say about it. Nodes with one port say nothing of rails.
Fabric describe_fabric(const Survey& survey, std::span<const HostGroup> groups,
                       const SwitchIds& ids, const RailMap& map, const Fabric* before) {
  Fabric fabric{.hierarchical = is_hierarchical(survey, groups), .sharp = true, .tiers = 1};
  std::size_t railed = 0;
  std::size_t on_own_leaves = 0;
  bool any_joined = false;
  std::vector<std::uint32_t> all_leaves;
  for (const HostGroup& group : groups) {
    std::vector<std::uint32_t> leaves;
    for (std::size_t at = 0; at < group.leaves.size() && !group.guest; at += group.planes) {
      if (group.leaves[at] != kNone) leaves.push_back(group.leaves[at]);
    }
    if (group.width > group.planes && !group.guest) {
      railed += group.hosts.size();
      if (are_distinct(leaves)) on_own_leaves += group.hosts.size();
    }
    std::erase_if(leaves, [&](std::uint32_t leaf) { return !survey.wiring.is_present(leaf); });
    std::vector<std::uint32_t> subnets;
    for (const std::uint32_t leaf : leaves) {
      subnets.push_back(survey.wiring[leaf].subnet);
      fabric.sharp = fabric.sharp && survey.wiring[leaf].sharp;
      fabric.shape = survey.tiers.form[leaf].shape;
      // Subnets that routers join may differ in height.
      const bool routed = survey.wiring[leaf].routed_network != 0;
      fabric.tiers = std::max(routed ? fabric.tiers : 0, survey.tiers.form[leaf].tiers);
      all_leaves.push_back(leaf);
    }
    const std::size_t distinct = to_id_set(std::move(subnets)).size();
    if (distinct > 1) fabric.rails_joined = false;
    if (distinct == 1 && leaves.size() > 1) any_joined = true;
  }
  fabric.rail_optimized = railed > 0 && 100 * on_own_leaves >= kRailOptimizedPercent * railed;
  // With one rail in reach, nothing shows whether a path would lead to the others.
  if (fabric.rail_optimized && !any_joined && before != nullptr && !before->rails_joined)
    fabric.rails_joined = false;
  if (!fabric.rails_joined && !any_joined && fabric.shape == Shape::FatTree)
    fabric.shape = Shape::RailOnly;
  std::vector<Switch> leaves;
  all_leaves = to_id_set(std::move(all_leaves));
  for (const std::uint32_t leaf : all_leaves) {
    if (survey.wiring[leaf].has_known_uplinks())
      leaves.push_back(map.at(ids[leaf].value_or(SwitchId{})));
  }
  fabric.oversubscription = oversubscription_of(leaves);
  fabric.routing = routing_of(survey.wiring, all_leaves, before);
  fabric.ethernet = groups.front().first_host()->ethernet;
  fabric.source = survey.wiring.source();
  if (fabric.ethernet || fabric.source != Source::Scan)
    describe_unscanned(survey, all_leaves, fabric);
  return fabric;
}

void add_fabrics(const Survey& survey, const SwitchIds& ids, RailMap& map) {
  std::uint32_t lost_tier = 0;
  for (const Switch& lost : lost_switches(survey))
    lost_tier = std::max<std::uint32_t>(lost_tier, lost.tier);
  for (std::span<const HostGroup> rest = survey.groups; !rest.empty();) {
    const auto end = std::ranges::upper_bound(rest, rest.front().island, {}, &HostGroup::island);
    const std::span<const HostGroup> groups = rest.first(end - rest.begin());
    rest = rest.subspan(groups.size());
    const Node* node = groups.front().first_host()->before;
    const Fabric* before = node == nullptr ? nullptr : &fabric_of(*survey.input.previous, *node);
    Fabric& fabric = map.fabrics.emplace_back(describe_fabric(survey, groups, ids, map, before));
    if (before != nullptr)
      fabric.tiers = std::max(fabric.tiers, std::min(before->tiers, lost_tier));
  }
}

RailMap assemble_map(const Survey& survey) {
  Faults faults = find_faults(survey);
  RailMap map{.fabrics = {},
              .pods = survey.groups.back().pod + 1,
              .rails = rails_of_survey(survey),
              .findings = std::move(faults.findings),
              .left_out = survey.left_out,
              .reasons = reasons_of(survey)};
  const SwitchIds ids = add_switches(survey, map);
  pair_nodes(add_groups(survey, ids, faults.slow_ports, map), survey.input.settings, map);
  add_trunks_and_bandwidth(survey, ids, map);
  add_fabrics(survey, ids, map);
  describe_stale_subnets(survey, map);
  assign_domains(survey.input, map);
  for (Finding& finding : map.findings) finding.message = printable(finding.message);
  return map;
}

/// A topology file's nodes come, go and move with no fault, and two sources name their switches
/// differently. So the previous map then gives only its names.
bool has_cables_to_recall(const RailMap& previous, const Cabling& fabric) {
  if (previous.switches.empty() || fabric.devices.empty()) return true;
  const Source source = fabric.devices.front().source;
  return source <= Source::Links && source == overall_fabric(previous).source;
}

/// The fabric has a switch that the map has as a leaf.
bool has_mapped_leaf(const RailMap& map, const Cabling& fabric) {
  std::unordered_set<Guid> leaves;
  for (const Switch& one : map.switches) {
    if (one.tier == kLeaf) leaves.insert(one.guid);
  }
  return !is_listed(map) && std::ranges::any_of(fabric.devices, [&](const Device& device) {
    return leaves.contains(device.guid) && !device.is_unseen();
  });
}

RailMap without_cables(RailMap map) {
  map.switches.clear();
  map.trunks.clear();
  for (Group& group : map.groups) std::ranges::fill(group.leaves, std::nullopt);
  for (Node& node : map.nodes) {
    for (RailPort& port : node.ports) port.leaf.reset();
  }
  return map;
}

/// Those that would be nodes are left out with their faults, so that a new pod can be mended before
/// it is in service.
void list_newcomers(const Cabling& fabric, InferInput input, const std::vector<std::string>& names,
                    RailMap& map) {
  input.nodes.clear();
  const RailMap whole = infer_map(fabric, input);
  const NodeIndex mapped(whole);
  std::vector<std::string> nodes = names;
  std::erase_if(nodes, [&](const std::string& name) { return !mapped.find(name); });
  if (nodes.empty()) return;
  std::ranges::sort(nodes, natural_less);
  map.left_out.push_back({std::string(kNotInSlurmYet), compress_hostlist(nodes)});
  const NodeIndex is_new(nodes);
  for (const Finding& finding : whole.findings) {
    if (!is_new.find(finding.node)) continue;
    map.left_out.push_back({"Slurm does not have it yet (" + finding.message + ")", finding.node});
  }
}

}  // namespace
}  // namespace inference

RailMap infer_map(const Cabling& fabric, const InferInput& input,
                  std::vector<std::string>* remarks) {
  if (input.previous != nullptr && !inference::has_cables_to_recall(*input.previous, fabric)) {
    const RailMap names = inference::without_cables(*input.previous);
    InferInput rest = input;
    rest.previous = &names;
    return infer_map(fabric, rest, remarks);
  }
  const inference::Survey survey =
      find_groups(find_nodes(classify_ports(inference::identify_hosts(fabric, input))));
  if (remarks != nullptr && !survey.other_switches.empty()) {
    remarks->push_back(
        fmt::format("left out, since they look like switches for management or storage: {:.300}",
                    printable(compress_hostlist(survey.other_switches))));
  }
  RailMap map = inference::assemble_map(survey);
  if (!survey.newcomers.empty()) inference::list_newcomers(fabric, input, survey.newcomers, map);
  return map;
}

bool has_compute_ports(const Cabling& fabric, const InferInput& input) {
  if (fabric.devices.empty()) return false;
  if (input.previous != nullptr && inference::has_mapped_leaf(*input.previous, fabric)) return true;
  try {
    const inference::HostSurvey survey = classify_ports(inference::identify_hosts(fabric, input));
    const auto is_scanned = [](const inference::HostPort& port) {
      return port.adapter != nullptr && !port.adapter->is_unseen();
    };
    return std::ranges::any_of(survey.hosts, [&](const inference::Host& host) {
      return std::ranges::any_of(host.ports, is_scanned);
    });
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace railyard
