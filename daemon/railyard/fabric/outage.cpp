#include "daemon/railyard/fabric/outage.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "topo/history/fault_log.h"
#include "topo/history/gain.h"
#include "topo/sim/place_input.h"

namespace railyard {
namespace {

constexpr double kWorthOfASickNode = 0.5;

bool is_in_service(const Outage& outage, NodeId id) {
  return !outage.activity || (*outage.activity)[index_of(id)].schedulable;
}

bool is_working(const RailPort& port) { return port.leaf && port.health < Health::Dead; }

/// For each SwitchId, how many of the nodes that stay have a port in its one of `subnets`.
std::vector<std::size_t> nodes_within(const Outage& outage,
                                      const std::vector<std::uint32_t>& subnets) {
  std::vector<std::size_t> by_subnet(subnets.size());
  for (std::size_t i = 0; i < outage.nodes.size(); ++i) {
    if (outage.nodes[i]) continue;
    std::set<std::uint32_t> own;
    for (const RailPort& port : outage.map.nodes[i].ports) {
      if (port.leaf && is_working(port) && !outage.takes(port))
        own.insert(subnets[index_of(*port.leaf)]);
    }
    for (const std::uint32_t subnet : own) ++by_subnet[subnet];
  }
  std::vector<std::size_t> counts;
  counts.reserve(subnets.size());
  for (const std::uint32_t subnet : subnets) counts.push_back(by_subnet[subnet]);
  return counts;
}

/// By SwitchId, whether it would be apart from the rest of its subnet; see CutOff::leaves.
std::vector<bool> parted_switches(const Outage& outage) {
  RailMap left{.switches = outage.map.switches, .trunks = outage.map.trunks};
  std::erase_if(left.trunks, [&](const Trunk& trunk) {
    return outage.switches[index_of(trunk.a)] || outage.switches[index_of(trunk.b)];
  });
  const std::vector<std::uint32_t> subnets = SwitchGraph(outage.map).subnets();
  const std::vector<std::uint32_t> pieces = SwitchGraph(left).subnets();
  const std::vector<std::size_t> before = nodes_within(outage, subnets);
  const std::vector<std::size_t> after = nodes_within(outage, pieces);
  std::map<std::uint32_t, std::set<std::uint32_t>> large_pieces;
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    if (2 * after[i] >= before[i]) large_pieces[subnets[i]].insert(pieces[i]);
  }
  std::vector<bool> parted(pieces.size());
  for (std::size_t i = 0; i < pieces.size(); ++i)
    parted[i] = after[i] < before[i] && large_pieces[subnets[i]] != std::set{pieces[i]};
  return parted;
}

/// A switch that goes is a missing leaf to the ports on it, and lost uplinks to the switches below.
std::vector<Finding> findings_after(const Outage& outage) {
  std::set<SwitchId> leaves;
  for (const Node& node : outage.map.nodes) {
    for (const RailPort& port : node.ports) {
      if (port.leaf && outage.takes(port)) leaves.insert(*port.leaf);
    }
  }
  std::vector<Finding> findings;
  const auto add = [&](FindingKind kind, SwitchId id) {
    findings.push_back({.kind = kind, .switch_name = outage.map.at(id).name});
  };
  for (const SwitchId leaf : leaves) add(FindingKind::MissingLeaf, leaf);
  for (const ThinnedSwitch& each : thinned_switches(outage)) add(FindingKind::LostUplinks, each.id);
  return findings;
}

/// For `gpus` on a node, without what it breaks.
Drain drain_alone(const Outage& outage, NodeId id, std::uint32_t gpus, Seconds now) {
  const Node& node = outage.map.at(id);
  Drain drain{.node = id,
              .in_service = is_in_service(outage, id),
              .sick = !is_healthy(node) || node.nvlink != Health::Ok};
  if (!outage.activity) return drain;
  std::vector<Seconds> free_at(gpus, now);
  for (const Occupant& each : (*outage.activity)[index_of(id)].occupants) {
    // A waiting job takes another node.
    if (each.is_waiting()) continue;
    drain.empty_at = std::max(drain.empty_at, each.until);
    for_each_bit(each.gpus & first_bits(gpus),
                 [&](std::uint32_t gpu) { free_at[gpu] = std::max(free_at[gpu], each.until); });
  }
  if (!drain.in_service || drain.empty_at == kForever) return drain;
  for (const Seconds time : free_at) {
    drain.idle_gpu_hours +=
        static_cast<double>(std::max<Seconds>(drain.empty_at - time, 0)) / kSecondsInHour;
  }
  return drain;
}

}  // namespace

std::vector<ThinnedSwitch> thinned_switches(const Outage& outage) {
  const RailMap& map = outage.map;
  std::vector<ThinnedSwitch> all(map.switches.size());
  for (const Trunk& trunk : map.trunks) {
    for (const auto& [own, peer] : {std::pair(trunk.a, trunk.b), std::pair(trunk.b, trunk.a)}) {
      if (outage.switches[index_of(own)] || map.at(peer).tier < map.at(own).tier) continue;
      ThinnedSwitch& one = all[index_of(own)];
      one.id = own;
      one.cables_before += trunk.cables;
      if (!outage.switches[index_of(peer)]) one.cables_after += trunk.cables;
    }
  }
  std::erase_if(all,
                [](const ThinnedSwitch& one) { return one.cables_after == one.cables_before; });
  return all;
}

CutOff cut_off_by(const Outage& outage) {
  const RailMap& map = outage.map;
  const std::vector<bool> parted = parted_switches(outage);
  std::set<SwitchId> leaves;
  CutOff cut;
  for (std::uint32_t i = 0; i < map.nodes.size(); ++i) {
    if (outage.nodes[i]) continue;
    // Switches that the map lacks may still join a leaf to the others.
    const bool knows_paths = fabric_of(map, map.nodes[i]).spines_known;
    bool had_a_path = false;
    bool has_a_path = false;
    for (const RailPort& port : map.nodes[i].ports) {
      had_a_path |= is_working(port);
      if (!port.leaf || !is_working(port) || outage.takes(port)) continue;
      const bool is_cut = knows_paths && parted[index_of(*port.leaf)];
      if (is_cut) leaves.insert(*port.leaf);
      has_a_path |= !is_cut;
    }
    if (had_a_path && !has_a_path) cut.nodes.push_back(NodeId{i});
  }
  cut.leaves.assign(leaves.begin(), leaves.end());
  return cut;
}

std::vector<NodeSet> node_sets(const Outage& outage) {
  const RailMap& map = outage.map;
  std::vector<NodeSet> sets;
  sets.reserve(map.groups.size() + map.domains.size());
  for (const Group& group : map.groups) sets.push_back({false, group.name, group.nodes});
  const std::vector<std::vector<NodeId>> members = nodes_by_domain(map);
  for (std::size_t i = 0; i < members.size(); ++i)
    sets.push_back({true, map.domains[i].name, members[i]});
  const auto is_taken = [&](const RailPort& port) { return outage.takes(port); };
  for (NodeSet& set : sets) {
    for (const NodeId id : set.nodes) {
      const Node& node = map.at(id);
      const bool healthy = set.is_domain ? node.nvlink == Health::Ok : is_healthy(node);
      if (!healthy || !is_in_service(outage, id)) continue;
      ++set.sound_before;
      const bool loses_a_port = !set.is_domain && std::ranges::any_of(node.ports, is_taken);
      if (!outage.nodes[index_of(id)] && !loses_a_port) ++set.sound_after;
    }
  }
  return sets;
}

std::vector<JobOnNodes> jobs_hit_by(const Outage& outage) {
  if (!outage.activity) return {};
  const RailMap& map = outage.map;
  std::vector<NodeId> every_node;
  FindingReach at_nodes{.exposure = Exposure::Node};
  for (std::uint32_t i = 0; i < map.nodes.size(); ++i) {
    every_node.push_back(NodeId{i});
    if (outage.nodes[i]) at_nodes.nodes.push_back(NodeId{i});
  }
  std::vector<FindingReach> reaches{at_nodes};
  FaultLog log{record_of(map, {}, at_nodes, 0)};
  const ReachFinder finder(map);
  for (const Finding& finding : findings_after(outage))
    log.push_back(record_of(map, finding, reaches.emplace_back(finder.reach_of(finding)), 0));
  std::vector<const FaultRecord*> faults;
  for (const FaultRecord& fault : log) faults.push_back(&fault);
  const FaultMatcher matcher(std::move(faults));

  std::vector<JobOnNodes> jobs =
      jobs_on(*outage.activity, every_node, [](std::size_t, const Occupant&) { return true; });
  for (JobOnNodes& each : jobs) {
    // Hidden jobs may use any rail, and have nodes anywhere.
    JobRecord record{.nodes = UINT32_MAX, .hosts = compress_hostlist(names_of(map, each.nodes))};
    if (each.job) {
      record.nodes = std::max(each.job->nodes.size(), each.nodes.size());
      record.verdict = verdict_in(each.job->fields.get("SystemComment"));
    }
    const std::vector<std::size_t> met = matcher.met_by(record);
    std::erase_if(each.nodes, [&](NodeId id) {
      return std::ranges::none_of(
          met, [&](std::size_t i) { return std::ranges::binary_search(reaches[i].nodes, id); });
    });
  }
  std::erase_if(jobs, [](const JobOnNodes& each) { return each.nodes.empty(); });
  return jobs;
}

std::vector<Drain> cheapest_drains(const Outage& outage, std::span<const NodeId> candidates,
                                   std::size_t count, Seconds now, Seconds length) {
  const std::vector<NodeState> states = idle_nodes(outage.map, 0);
  std::vector<NodeSet> sets = node_sets(outage);
  const auto whole_sets_of = [&](NodeId id) {
    const Node& node = outage.map.at(id);
    std::vector<NodeSet*> own{&sets[index_of(node.group)]};
    if (node.domain) own.push_back(&sets[outage.map.groups.size() + index_of(*node.domain)]);
    std::erase_if(own, [](const NodeSet* set) { return set->sound_after < set->nodes.size(); });
    return own;
  };
  const auto price = [&](NodeId id) {
    const std::uint32_t gpus =
        outage.activity ? (*outage.activity)[index_of(id)].gpus : states[index_of(id)].gpu_count;
    Drain drain = drain_alone(outage, id, gpus, now);
    for (const NodeSet* set : whole_sets_of(id)) drain.breaks.push_back(set->name);
    const double worth = !drain.in_service ? 0 : drain.sick ? kWorthOfASickNode : 1;
    drain.gpu_hours = drain.idle_gpu_hours + (worth + static_cast<double>(drain.breaks.size())) *
                                                 gpus * static_cast<double>(length) /
                                                 kSecondsInHour;
    return drain;
  };
  // A price only falls, so a node's first place in the queue is its true one.
  std::set<std::tuple<bool, double, Seconds, bool, NodeId>> queue;
  const auto enqueue = [&](NodeId id) {
    const Drain drain = price(id);
    const bool is_kept = outage.activity && (*outage.activity)[index_of(id)].held_by != 0;
    queue.emplace(drain.empty_at == kForever, drain.gpu_hours, drain.empty_at, is_kept, id);
  };
  std::set<NodeId> open(candidates.begin(), candidates.end());
  std::ranges::for_each(open, enqueue);
  std::vector<Drain> drains;
  while (drains.size() < count) {
    const NodeId id = std::get<NodeId>(queue.extract(queue.begin()).value());
    if (open.erase(id) == 0) continue;
    drains.push_back(price(id));
    for (NodeSet* set : whole_sets_of(id)) {
      --set->sound_after;
      for (const NodeId other : set->nodes) {
        if (open.contains(other)) enqueue(other);
      }
    }
  }
  return drains;
}

}  // namespace railyard
