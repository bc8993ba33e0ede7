#include "topo/infer/assemble.h"

#include <algorithm>
#include <unordered_set>

#include "topo/infer/affinity.h"
#include "topo/model/map_queries.h"

namespace railyard::inference {
namespace {

/// The map's id for each position in Wiring::switches.
using SwitchIds = std::vector<std::optional<SwitchId>>;

SwitchIds add_switches(const Survey& survey, const RailMap* previous, RailMap& map) {
  std::vector<std::uint8_t> tiers = survey.tiers.of;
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
    // A torus or Dragonfly+ routes through switches that have no node near them.
    const auto tier =
        static_cast<std::uint8_t>(std::min<std::uint32_t>(tiers[i], map.fabrics[0].tiers));
    map.switches.push_back(
        {.guid = survey.wiring[i].guid, .name = survey.wiring[i].name, .tier = tier});
  }
  return ids;
}

/// Cables within a tier count as uplinks of both ends.
void add_trunks(const Survey& survey, const SwitchIds& ids, RailMap& map) {
  for (std::uint32_t i = 0; i < ids.size(); ++i) {
    const std::optional<SwitchId> own_id = ids[i];
    if (!own_id) continue;
    Switch& own = map.switches[index_of(*own_id)];
    for (const Bundle& bundle : survey.wiring[i].bundles) {
      const std::optional<SwitchId> peer = ids[bundle.peer];
      if (!peer) continue;
      (map.at(*peer).tier < own.tier ? own.downlink_gbps : own.uplink_gbps) += bundle.gbps;
      if (*own_id < *peer) map.trunks.push_back({*own_id, *peer, bundle.cables});
    }
  }
  std::ranges::sort(map.trunks, {}, [](const Trunk& trunk) { return std::pair(trunk.a, trunk.b); });
}

RailId cabled_rail(const Survey& survey, const HostGroup& group, const HostPort& port,
                   const std::vector<std::uint32_t>& homes) {
  if (port.leaf == kNone) return static_cast<RailId>(port.position);
  for (const HostGroup* owner : {&group, &survey.groups[homes[port.leaf]]}) {
    if (owner->leaves[port.position] == port.leaf) break;
    const auto rail = std::ranges::find(owner->leaves, port.leaf);
    if (rail != owner->leaves.end()) return static_cast<RailId>(rail - owner->leaves.begin());
  }
  return static_cast<RailId>(port.position);
}

Health health_of(const HostPort& port) {
  if (!is_working(port.state)) return Health::Down;
  return port.slow ? Health::Slow : Health::Ok;
}

void pair_gpus_with_rails(const Host& host, const InferSettings& settings, Node& node,
                          std::vector<Finding>& findings) {
  const Inventory& inventory = *host.inventory;
  std::vector<PortRef> compute;
  std::vector<RailId> rails;
  for (const HostPort& port : host.ports) {
    // By name too, since an HCA may have been replaced after the inventory was taken.
    const auto hca = std::ranges::find(inventory.hcas, port.hca, &Hca::name);
    if (hca == inventory.hcas.end()) continue;
    const auto own = std::ranges::find(hca->ports, port.hca_port, &HcaPort::number);
    if (own == hca->ports.end()) continue;
    compute.push_back({static_cast<std::size_t>(hca - inventory.hcas.begin()),
                       static_cast<std::size_t>(own - hca->ports.begin())});
    rails.push_back(static_cast<RailId>(port.position));
  }
  Pairing pairing = pair_gpus(inventory, compute, settings.pairing_overrides);
  for (const auto& paired : pairing.ports) {
    node.gpu_ports.push_back(paired ? std::optional(rails[*paired]) : std::nullopt);
  }
  for (Finding& finding : pairing.findings) {
    finding.node = node.name;
    findings.push_back(std::move(finding));
  }
}

void add_groups(const Survey& survey, const InferSettings& settings, const SwitchIds& ids,
                RailMap& map) {
  const std::vector<std::uint32_t> homes = home_groups(survey);
  map.nodes.reserve(survey.hosts.size());
  for (const HostGroup& found : survey.groups) {
    Group group{.name = found.name, .pod = found.pod, .island = found.island};
    for (const std::uint32_t leaf : found.leaves) {
      group.leaves.push_back(survey.wiring.is_present(leaf) ? ids[leaf] : std::nullopt);
    }
    for (const std::uint32_t position : found.hosts) {
      const Host& host = survey.hosts[position];
      Node node{.name = host.name,
                .group = static_cast<GroupId>(map.groups.size()),
                .identity = host.identity};
      node.ports.reserve(host.ports.size());
      for (const HostPort& port : host.ports) {
        node.ports.push_back({.hca = port.hca,
                              .hca_port = port.hca_port,
                              .guid = port.guid,
                              .leaf = port.leaf == kNone ? std::nullopt : ids[port.leaf],
                              .leaf_port = port.leaf_port,
                              .cabled_rail = cabled_rail(survey, found, port, homes),
                              .rate = port.rate,
                              .health = health_of(port),
                              .rail = static_cast<RailId>(port.position)});
      }
      if (host.inventory != nullptr) pair_gpus_with_rails(host, settings, node, map.findings);
      group.nodes.push_back(static_cast<NodeId>(map.nodes.size()));
      map.nodes.push_back(std::move(node));
    }
    map.groups.push_back(std::move(group));
  }
}

void measure_bandwidth(RailMap& map) {
  for (const Node& node : map.nodes) {
    for (const RailPort& port : node.ports) {
      if (!port.leaf || port.health == Health::Down) continue;
      map.switches[index_of(*port.leaf)].downlink_gbps += gbps(port.rate);
    }
  }
  double down = 0;
  double up = 0;
  for (const Switch& one : map.switches) {
    if (one.tier != 1) continue;
    down += one.downlink_gbps;
    up += one.uplink_gbps;
  }
  map.fabrics[0].oversubscription = up > 0 ? down / up : 0;
}

/// Sets what the groups' leaves say about the rails.
void describe_rails(const Survey& survey, const RailMap* previous, RailMap& map) {
  std::size_t on_own_leaves = 0;
  bool any_joined = false;
  map.fabrics[0].sharp = true;
  for (const HostGroup& group : survey.groups) {
    std::vector<std::uint32_t> leaves = group.leaves;
    std::erase(leaves, kNone);
    if (to_id_set(leaves).size() == leaves.size()) on_own_leaves += group.hosts.size();
    std::erase_if(leaves, [&](std::uint32_t leaf) { return !survey.wiring.is_present(leaf); });
    std::vector<std::uint32_t> subnets;
    for (const std::uint32_t leaf : leaves) {
      subnets.push_back(survey.wiring[leaf].subnet);
      map.fabrics[0].sharp = map.fabrics[0].sharp && survey.wiring[leaf].sharp;
    }
    const std::size_t distinct = to_id_set(std::move(subnets)).size();
    if (distinct > 1) map.fabrics[0].rails_joined = false;
    if (distinct == 1 && leaves.size() > 1) any_joined = true;
  }
  map.fabrics[0].rail_optimized = survey.rails > 1 && 10 * on_own_leaves >= 9 * survey.hosts.size();
  // With one rail in reach, nothing shows whether a path would lead to the others.
  if (map.fabrics[0].rail_optimized && !any_joined && previous != nullptr &&
      !overall_fabric(*previous).rails_joined)
    map.fabrics[0].rails_joined = false;
  if (!map.fabrics[0].rails_joined && !any_joined && map.fabrics[0].shape == Shape::FatTree)
    map.fabrics[0].shape = Shape::RailOnly;
}

}  // namespace

std::vector<Switch> lost_switches(const Survey& survey, const RailMap* previous) {
  std::vector<Switch> lost;
  if (previous == nullptr) return lost;
  std::unordered_set<Guid> known;
  for (const Switch& old : previous->switches) known.insert(old.guid);
  std::map<std::uint8_t, std::size_t> newcomers;
  for (std::uint32_t i = 0; i < survey.wiring.size(); ++i) {
    if (!known.contains(survey.wiring[i].guid)) ++newcomers[survey.tiers.of[i]];
  }
  for (const Switch& old : previous->switches) {
    if (old.tier < 2 || survey.wiring.is_present(survey.wiring.of_guid.at(old.guid))) continue;
    if (newcomers[old.tier] == 0) {
      lost.push_back(old);
    } else {
      --newcomers[old.tier];
    }
  }
  return lost;
}

RailMap assemble_map(const Survey& survey, const InferInput& input) {
  RailMap map{.fabrics = {{.shape = survey.tiers.shape,
                           .hierarchical = is_hierarchical(survey),
                           .tiers = survey.tiers.count}},
              .pods = survey.groups.back().pod + 1};
  for (const Switch& lost : lost_switches(survey, input.previous)) {
    map.fabrics[0].tiers = std::max<std::uint32_t>(map.fabrics[0].tiers, lost.tier);
  }
  for (std::uint32_t rail = 0; rail < survey.rails; ++rail) {
    map.rails.push_back({"rail" + std::to_string(rail)});
  }
  if (input.previous != nullptr && input.previous->rails.size() == survey.rails) {
    map.rails = input.previous->rails;
  }
  const SwitchIds ids = add_switches(survey, input.previous, map);
  add_trunks(survey, ids, map);
  add_groups(survey, input.settings, ids, map);
  measure_bandwidth(map);
  describe_rails(survey, input.previous, map);
  map.fabrics.resize(survey.groups.back().island + 1, map.fabrics[0]);
  return map;
}

}  // namespace railyard::inference
