// From a finished survey to the map.

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>

#include "topo/base/hostlist.h"
#include "topo/infer/affinity.h"
#include "topo/infer/findings.h"
#include "topo/infer/survey.h"
#include "topo/model/map_queries.h"

namespace railyard::inference {
namespace {

// Which rails serve each GPU, and how that compares with the node's peers

/// So many nodes with the same PCI layout are a model of their own, and not a fault on each.
constexpr std::size_t kLeastBuiltAlike = 3;

/// A host's ports as its inventory has them.
struct InventoriedPorts {
  std::vector<PortRef> refs;
  /// For each of those, a position in Host::ports.
  std::vector<std::size_t> own;
};

InventoriedPorts inventoried_ports(const Host& host) {
  const Inventory& inventory = *host.inventory;
  InventoriedPorts found;
  for (std::size_t i = 0; i < host.ports.size(); ++i) {
    // By name too, since an HCA may have been replaced after the inventory was taken.
    const auto hca = std::ranges::find(inventory.hcas, host.ports[i].hca, &Hca::name);
    if (hca == inventory.hcas.end()) continue;
    const auto port = std::ranges::find(hca->ports, host.ports[i].hca_port, &HcaPort::number);
    if (port == hca->ports.end()) continue;
    // One plane stands for its rail.
    const bool rail_is_found =
        host.ethernet && std::ranges::any_of(found.own, [&](std::size_t other) {
          return host.ports[other].position / host.planes == host.ports[i].position / host.planes;
        });
    if (rail_is_found) continue;
    found.refs.push_back({static_cast<std::size_t>(hca - inventory.hcas.begin()),
                          static_cast<std::size_t>(port - hca->ports.begin())});
    found.own.push_back(i);
  }
  return found;
}

void share_out_ports(const Inventory& inventory, const InventoriedPorts& ports,
                     const Pairing& pairing, Node& node) {
  for (const auto& [port, gpu] : extra_ports(inventory, ports.refs, pairing)) {
    const RailId rail = node.ports[ports.own[port]].rail;
    for (RailPort& plane : node.ports) {
      if (plane.rail == rail) plane.extra_gpus |= GpuMask{1} << gpu;
    }
  }
}

void pair_node(const Host& host, const InferSettings& settings, Node& node,
               std::vector<Finding>& findings) {
  // Where the GPUs have RoCE, InfiniBand is the storage network, and none is paired with it.
  const InventoriedPorts ports = !host.ethernet && computes_on_ethernet(*host.inventory, settings)
                                     ? InventoriedPorts{}
                                     : inventoried_ports(host);
  Pairing pairing = pair_gpus(*host.inventory, ports.refs, settings.pairing_overrides);
  for (const auto& paired : pairing.ports) {
    node.gpu_ports.push_back(paired ? std::optional(node.ports[ports.own[*paired]].rail)
                                    : std::nullopt);
  }
  if (override_for(settings.pairing_overrides, host.name) == nullptr)
    share_out_ports(*host.inventory, ports, pairing, node);
  for (Finding& finding : pairing.findings) {
    finding.node = node.name;
    findings.push_back(std::move(finding));
  }
}

/// How near each GPU is to its nearest HCA.
std::vector<PciDistance> nearest_distances(const Inventory& inventory) {
  std::vector<PciDistance> nearest;
  nearest.reserve(inventory.gpus.size());
  for (const Gpu& gpu : inventory.gpus) {
    nearest.push_back(gpu.distances.empty() ? PciDistance::SYS : std::ranges::min(gpu.distances));
  }
  return nearest;
}

/// Nodes that are built alike have their far GPUs by design. Where all of a node's GPUs are far, a
/// VM may lack its topology file, which is worth one finding for all.
void fold_far_gpus(std::span<const Host* const> hosts, RailMap& map) {
  std::set<std::string> reported;
  for (const Finding& finding : map.findings) {
    if (finding.kind == FindingKind::GpuFarFromHca) reported.insert(finding.node);
  }
  if (reported.size() < 2) return;
  Tally<std::pair<std::uint32_t, std::size_t>> types;
  std::map<std::pair<std::uint32_t, std::vector<PciDistance>>, std::vector<std::string>> builds;
  for (const Host* host : hosts) {
    if (host->has_gpus()) types.add({host->width, host->inventory->gpus.size()});
    if (reported.erase(host->name) > 0)
      builds[{host->width, nearest_distances(*host->inventory)}].push_back(host->name);
  }
  std::vector<Finding> for_all;
  for (const auto& [build, names] : builds) {
    const std::size_t of_type = types.votes().at({build.first, build.second.size()});
    if (names.size() < std::min(kLeastBuiltAlike, std::max<std::size_t>(2, of_type - 1))) continue;
    reported.insert(names.begin(), names.end());
    if (std::ranges::min(build.second) < PciDistance::SYS) continue;
    for_all.push_back(
        {.kind = FindingKind::GpuFarFromHca,
         .message = fmt::format("no GPU of {} has an HCA near it; on VMs set NcclTopologyFile, and "
                                "otherwise give the pairing in GpuHcas",
                                compress_hostlist(names))});
  }
  std::erase_if(map.findings, [&](const Finding& finding) {
    return finding.kind == FindingKind::GpuFarFromHca && reported.contains(finding.node);
  });
  map.findings.insert(map.findings.end(), for_all.begin(), for_all.end());
}

std::string rail_numbers(const std::vector<std::optional<RailId>>& rails) {
  std::vector<std::size_t> numbers;
  numbers.reserve(rails.size());
  for (const auto& rail : rails) numbers.push_back(index_of(rail.value_or(RailId{})));
  return fmt::format("{}", fmt::join(numbers, ","));
}

/// A node whose pairing few share, in a group where most nodes of its type agree on another.
void report_odd_pairings(const InferSettings& settings, RailMap& map) {
  std::set<std::string> explained;
  for (const Finding& finding : map.findings) explained.insert(finding.node);
  using Rails = std::vector<std::optional<RailId>>;
  for (const Group& group : map.groups) {
    std::map<std::pair<RailMask, std::size_t>, Tally<Rails>> pairings;
    std::vector<const Node*> judged;
    for (const NodeId id : group.nodes) {
      const Node& node = map.at(id);
      if (node.gpu_ports.empty() || explained.contains(node.name)) continue;
      if (override_for(settings.pairing_overrides, node.name) != nullptr) continue;
      pairings[{rails_of(node), node.gpu_ports.size()}].add(node.gpu_ports);
      judged.push_back(&node);
    }
    for (const Node* node : judged) {
      const Tally<Rails>& votes = pairings[{rails_of(*node), node->gpu_ports.size()}];
      if (votes.votes().size() == 1) continue;
      const Rails usual = votes.winner();
      const std::size_t alike = votes.votes().at(node->gpu_ports);
      if (alike >= kLeastBuiltAlike || votes.votes().at(usual) < 2 * alike) continue;
      map.findings.push_back(
          {.kind = FindingKind::OddPairing,
           .message = fmt::format(
               "{} has its GPUs on rails {}, and its peers in {} on {}; compare its "
               "slots, its gres.conf and its topology file with theirs",
               node->name, rail_numbers(node->gpu_ports), group.name, rail_numbers(usual)),
           .node = node->name});
    }
  }
}

// Switches, groups and fabrics

/// A fabric stays rail-optimized when a few of its nodes are cabled in another way.
constexpr std::size_t kRailOptimizedPercent = 90;

/// The map's id for each position in Wiring::switches.
using SwitchIds = std::vector<std::optional<SwitchId>>;

SwitchIds add_switches(const Survey& survey, const RailMap* previous, RailMap& map) {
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
  for (const Switch& lost : lost_switches(survey, previous)) {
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
                            .port_names = one.port_names});
  }
  return ids;
}

/// Cables within a tier count as uplinks of both ends.
void add_trunks(const Survey& survey, const SwitchIds& ids, double unrated_gbps, RailMap& map) {
  for (std::uint32_t i = 0; i < ids.size(); ++i) {
    const std::optional<SwitchId> own_id = ids[i];
    if (!own_id) continue;
    Switch& own = map.switches[index_of(*own_id)];
    for (const Bundle& bundle : survey.wiring[i].bundles) {
      const std::optional<SwitchId> peer = ids[bundle.peer];
      if (!peer) continue;
      (map.at(*peer).tier < own.tier ? own.downlink_gbps : own.uplink_gbps) +=
          bundle.gbps + bundle.unrated * unrated_gbps;
      if (*own_id < *peer) map.trunks.push_back({*own_id, *peer, bundle.cables});
    }
  }
  std::ranges::sort(map.trunks, {}, [](const Trunk& trunk) { return std::pair(trunk.a, trunk.b); });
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
             const std::vector<std::uint32_t>& homes) {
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
                 .stale = port.stale});
    if (port.slow) mark_port(own, FindingKind::SlowLink);
    if (!is_working(port.state)) mark_port(own, FindingKind::MissingRail);
  }
  return node;
}

/// Returns the host of each node.
std::vector<const Host*> add_groups(const Survey& survey, const SwitchIds& ids, RailMap& map) {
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
    for (const std::uint32_t position : found.hosts) {
      hosts.push_back(&survey.hosts[position]);
      group.nodes.push_back(static_cast<NodeId>(map.nodes.size()));
      map.nodes.push_back(node_of(survey, found, *hosts.back(), ids, homes));
    }
    map.groups.push_back(std::move(group));
  }
  return hosts;
}

void add_rails(const Survey& survey, const RailMap* previous, RailMap& map) {
  std::size_t count = 0;
  for (const HostGroup& group : survey.groups) {
    for (const std::uint32_t host : group.hosts) {
      count =
          std::max<std::size_t>(count, survey.hosts[host].ports.back().position / group.planes + 1);
    }
  }
  for (std::size_t rail = 0; rail < count; ++rail)
    map.rails.push_back({"rail" + std::to_string(rail)});
  if (previous != nullptr && previous->rails.size() == count) map.rails = previous->rails;
}

void add_node_bandwidth(double unrated_gbps, RailMap& map) {
  for (const Node& node : map.nodes) {
    for (const RailPort& port : node.ports) {
      if (!port.leaf || port.health == Health::Down) continue;
      map.switches[index_of(*port.leaf)].downlink_gbps +=
          port.rate == ethernet_rate(0) ? unrated_gbps : gbps(port.rate);
    }
  }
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

/// Corrects what the `leaves` of an Ethernet fabric seem to say of it.
void describe_ethernet(const Survey& survey, const IdSet& leaves, Fabric& fabric) {
  fabric.ethernet = true;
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
  std::vector<Reason> reasons;
  reasons.reserve(hosts.size());
  for (const auto& [key, names] : hosts) {
    reasons.push_back({std::string(key.second), compress_hostlist(names), key.first});
  }
  return reasons;
}

/// The fabric that the first of these groups' nodes was on, or null.
const Fabric* fabric_before(const Survey& survey, std::span<const HostGroup> groups,
                            const RailMap* previous) {
  const Node* before = survey.hosts[groups.front().hosts.front()].before;
  return before == nullptr ? nullptr : &fabric_of(*previous, *before);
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
      if (to_id_set(leaves).size() == leaves.size()) on_own_leaves += group.hosts.size();
    }
    std::erase_if(leaves, [&](std::uint32_t leaf) { return !survey.wiring.is_present(leaf); });
    std::vector<std::uint32_t> subnets;
    for (const std::uint32_t leaf : leaves) {
      subnets.push_back(survey.wiring[leaf].subnet);
      fabric.sharp = fabric.sharp && survey.wiring[leaf].sharp;
      fabric.shape = survey.tiers.form[leaf].shape;
      fabric.tiers = survey.tiers.form[leaf].tiers;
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
  if (survey.hosts[groups.front().hosts.front()].ethernet)
    describe_ethernet(survey, all_leaves, fabric);
  return fabric;
}

void add_fabrics(const Survey& survey, const SwitchIds& ids, const RailMap* previous,
                 RailMap& map) {
  std::uint32_t lost_tier = 0;
  for (const Switch& lost : lost_switches(survey, previous))
    lost_tier = std::max<std::uint32_t>(lost_tier, lost.tier);
  for (std::span<const HostGroup> rest = survey.groups; !rest.empty();) {
    const auto end = std::ranges::upper_bound(rest, rest.front().island, {}, &HostGroup::island);
    const std::span<const HostGroup> groups = rest.first(end - rest.begin());
    rest = rest.subspan(groups.size());
    const Fabric* before = fabric_before(survey, groups, previous);
    Fabric& fabric = map.fabrics.emplace_back(describe_fabric(survey, groups, ids, map, before));
    if (before != nullptr)
      fabric.tiers = std::max(fabric.tiers, std::min(before->tiers, lost_tier));
  }
}

}  // namespace

std::vector<std::uint32_t> gpu_positions(const Host& host, const InferSettings& settings) {
  const InventoriedPorts ports = inventoried_ports(host);
  std::vector<std::uint32_t> positions;
  for (const auto& paired :
       pair_gpus(*host.inventory, ports.refs, settings.pairing_overrides).ports) {
    positions.push_back(paired ? host.ports[ports.own[*paired]].position : kNone);
  }
  return positions;
}

void pair_nodes(std::span<const Host* const> hosts, const InferSettings& settings, RailMap& map) {
  for (std::size_t i = 0; i < hosts.size(); ++i) {
    if (hosts[i]->inventory != nullptr) pair_node(*hosts[i], settings, map.nodes[i], map.findings);
  }
  fold_far_gpus(hosts, map);
  report_odd_pairings(settings, map);
}

std::vector<Switch> lost_switches(const Survey& survey, const RailMap* previous) {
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
    return one.ethernet && one.device != nullptr && !one.device->partly_known;
  });
  for (const Switch& old : previous->switches) {
    if (old.ethernet && !has_tables) continue;
    if (old.tier < 2 || survey.wiring.is_present(survey.wiring.of_guid.at(old.guid))) continue;
    if (newcomers[old.tier] == 0) {
      lost.push_back(old);
    } else {
      --newcomers[old.tier];
    }
  }
  return lost;
}

RailMap assemble_map(const Survey& survey, const InferInput& input, std::vector<Finding> findings) {
  RailMap map{.fabrics = {}, .pods = survey.groups.back().pod + 1, .findings = std::move(findings)};
  map.left_out = survey.left_out;
  map.reasons = reasons_of(survey);
  add_rails(survey, input.previous, map);
  const SwitchIds ids = add_switches(survey, input.previous, map);
  const double unrated_gbps = usual_ethernet_gbps(survey);
  add_trunks(survey, ids, unrated_gbps, map);
  pair_nodes(add_groups(survey, ids, map), input.settings, map);
  add_node_bandwidth(unrated_gbps, map);
  add_fabrics(survey, ids, input.previous, map);
  return map;
}

}  // namespace railyard::inference
