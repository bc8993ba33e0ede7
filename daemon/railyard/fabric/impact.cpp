// `railyard impact`: what an outage would hit, with the conclusion first.
#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <map>
#include <set>
#include <tuple>

#include "daemon/railyard/commands.h"
#include "daemon/railyard/views/activity.h"
#include "topo/base/error.h"
#include "topo/history/fault_log.h"
#include "topo/history/gain.h"
#include "topo/sim/workload.h"
#include "topo/store/printed_json.h"

namespace railyard {
namespace {

struct ImpactOptions {
  MapOption map;
  std::vector<std::string> switches;
  std::optional<std::string> nodes;
  std::uint32_t cheapest = 0;
  std::optional<std::string> among;
  std::optional<std::string> partition;
  std::optional<Seconds> length;
  bool no_slurm = false;
  bool json = false;
};

// What is asked.

/// What is to go out of service, on a cluster in its present state.
struct Outage {
  const RailMap& map;
  /// Without it, every node is taken to be idle and in service.
  std::optional<Activity> activity;
  /// By SwitchId and by NodeId.
  std::vector<bool> switches = std::vector<bool>(map.switches.size());
  std::vector<bool> nodes = std::vector<bool>(map.nodes.size());

  /// The port has a link now, and its leaf goes.
  bool takes(const RailPort& port) const {
    return port.leaf && port.health != Health::Down && switches[index_of(*port.leaf)];
  }
};

bool is_in_service(const Outage& outage, NodeId id) {
  return !outage.activity || (*outage.activity)[index_of(id)].schedulable;
}

std::size_t require_switch(const RailMap& map, const std::string& name) {
  const auto is_named = [&](const Switch& one) { return to_lower(one.name) == to_lower(name); };
  auto found = std::ranges::find(map.switches, name, &Switch::name);
  if (found == map.switches.end()) found = std::ranges::find_if(map.switches, is_named);
  if (found != map.switches.end()) return found - map.switches.begin();
  throw InputError(fmt::format(
      "--switch: the map has no switch '{:.100}'; 'railyard show -n NODE' names a node's leaves, "
      "and 'railyard export --format dot' all switches",
      printable(name)));
}

std::vector<NodeId> drain_candidates(const Outage& outage, const ImpactOptions& options) {
  if (options.partition && !outage.activity)
    throw InputError("--partition needs a controller that has the map's nodes");
  std::vector<NodeId> nodes;
  for (std::uint32_t i = 0; i < outage.nodes.size(); ++i) nodes.push_back(NodeId{i});
  if (options.among) nodes = require_nodes(outage.map, *options.among);
  std::erase_if(nodes, [&](NodeId id) {
    if (outage.nodes[index_of(id)] || !outage.activity) return bool{outage.nodes[index_of(id)]};
    const NodeActivity& now = (*outage.activity)[index_of(id)];
    return now.state.empty() || (options.partition && !now.is_in(*options.partition));
  });
  if (nodes.size() >= options.cheapest) return nodes;
  throw InputError(fmt::format("--cheapest {}: the choice is among only {}{}", options.cheapest,
                               count_of(nodes.size(), "node"),
                               options.partition ? "; `sinfo` lists the partitions" : ""));
}

// What is hit.

/// A switch that stays, and loses cables that lead up or within its tier.
struct ThinnedSwitch {
  SwitchId id{};
  std::uint32_t cables_before = 0;
  std::uint32_t cables_after = 0;
};

/// By rising id.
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

bool is_working(const RailPort& port) { return port.leaf && port.health < Health::Dead; }

/// For each of the numbers in `subnets`, how many of the nodes that stay have a port there.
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
  return by_subnet;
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
    if (2 * after[pieces[i]] >= before[subnets[i]]) large_pieces[subnets[i]].insert(pieces[i]);
  }
  std::vector<bool> parted(pieces.size());
  for (std::size_t i = 0; i < pieces.size(); ++i)
    parted[i] =
        after[pieces[i]] < before[subnets[i]] && large_pieces[subnets[i]] != std::set{pieces[i]};
  return parted;
}

struct CutOff {
  /// They would no longer reach some nodes of their subnet. If just one piece of it keeps half of
  /// its nodes or more, that is the rest, and is not cut off.
  std::vector<SwitchId> leaves;
  /// They stay in service, but each of their working ports goes, or is on such a leaf.
  std::vector<NodeId> nodes;
};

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

/// A group or an NVLink domain. It is whole while all its nodes are sound: in service, and with
/// healthy ports or, for a domain, healthy NVLink.
struct NodeSet {
  bool is_domain = false;
  std::string name;
  std::vector<NodeId> nodes;
  std::size_t sound_before = 0;
  std::size_t sound_after = 0;

  bool breaks() const { return sound_before == nodes.size() && sound_after < sound_before; }
};

/// The map's groups, and then its domains.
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

/// The ports of one rail that go with their leaves.
struct LostRail {
  std::size_t ports = 0;
  /// Those that are left with no plane of it.
  std::vector<NodeId> nodes;
};

struct OutageImpact {
  std::vector<std::string> switches;
  Hosts nodes;
  std::vector<std::pair<const Node*, const RailPort*>> ports;
  std::map<RailId, LostRail> rails;
  std::vector<ThinnedSwitch> thinned;
  CutOff cut_off;
  /// Those that lose a sound node.
  std::vector<NodeSet> sets;
  std::vector<JobOnNodes> jobs;
  /// When the last of them that has started ends, or 0 if none has.
  Seconds quiet_at = 0;
};

void add_lost_ports(OutageImpact& impact, const Outage& outage, NodeId id) {
  const Node& node = outage.map.at(id);
  const auto carries_on = [&](const RailPort& port) {
    return port.health < Health::Dead && !outage.takes(port);
  };
  for (const RailPort& port : node.ports) {
    if (!outage.takes(port)) continue;
    impact.ports.emplace_back(&node, &port);
    LostRail& rail = impact.rails[port.rail];
    ++rail.ports;
    const bool is_listed = !rail.nodes.empty() && rail.nodes.back() == id;
    if (!is_listed && std::ranges::none_of(ports_on(node, port.rail), carries_on))
      rail.nodes.push_back(id);
  }
}

/// The jobs on the nodes that go, and those that would meet the findings that the missing switches
/// would cause. Each has the nodes at which it is hit. Hidden jobs there may be hit, and so count.
std::vector<JobOnNodes> jobs_hit_by(const Outage& outage, const OutageImpact& impact) {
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
  const auto add = [&](FindingKind kind, SwitchId id) {
    const Finding finding{.kind = kind, .switch_name = map.at(id).name};
    log.push_back(record_of(map, finding, reaches.emplace_back(finder.reach_of(finding)), 0));
  };
  // A switch that goes is a missing leaf to the ports on it, and lost uplinks to those below.
  std::set<SwitchId> leaves;
  for (const auto& [node, port] : impact.ports) leaves.insert(port->leaf.value_or(SwitchId{}));
  for (const SwitchId leaf : leaves) add(FindingKind::MissingLeaf, leaf);
  for (const ThinnedSwitch& each : impact.thinned) add(FindingKind::LostUplinks, each.id);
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
      record.verdict = verdict_in(each.job->system_comment);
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

OutageImpact impact_of(const Outage& outage) {
  OutageImpact impact{.thinned = thinned_switches(outage),
                      .cut_off = cut_off_by(outage),
                      .sets = node_sets(outage)};
  for (std::size_t i = 0; i < outage.switches.size(); ++i) {
    if (outage.switches[i]) impact.switches.push_back(outage.map.switches[i].name);
  }
  for (std::uint32_t i = 0; i < outage.nodes.size(); ++i) {
    if (outage.nodes[i]) impact.nodes.names.push_back(outage.map.nodes[i].name);
    add_lost_ports(impact, outage, NodeId{i});
  }
  std::erase_if(impact.sets,
                [](const NodeSet& set) { return set.sound_after == set.sound_before; });
  impact.jobs = jobs_hit_by(outage, impact);
  for (const JobOnNodes& job : impact.jobs) {
    if (!job.is_waiting()) impact.quiet_at = std::max(impact.quiet_at, job.until);
  }
  return impact;
}

// Which nodes cost least.

constexpr double kWorthOfASickNode = 0.5;

struct Drain {
  NodeId node{};
  /// 0 where no job runs, and kForever where there is no telling.
  Seconds empty_at = 0;
  /// What stands idle until then. Nothing does on a node that is out of service already.
  double idle_gpu_hours = 0;
  /// That, and the node's GPUs for the length of the outage: none if it is out of service already,
  /// half if it is sick, and all of them once more for each of `breaks`.
  double gpu_hours = 0;
  bool in_service = true;
  bool sick = false;
  /// The names of the group and the domain that would be whole but for it.
  std::vector<std::string> breaks;
};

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

/// Takes the cheapest of `candidates`, `count` times, so that later ones gain from what earlier
/// ones broke. Nodes whose jobs have no known end come last. There must be enough candidates.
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

// The conclusion.

/// Such as "a, b, c and 5 more".
std::string first_few(std::span<const std::string> names) {
  const std::size_t shown = std::min<std::size_t>(names.size(), 3);
  return fmt::to_string(fmt::join(names.first(shown), ", ")) +
         (shown < names.size() ? fmt::format(" and {} more", names.size() - shown) : "");
}

std::string jobs_sentence(const OutageImpact& impact) {
  const std::size_t hidden = std::ranges::count(impact.jobs, nullptr, &Occupant::job);
  const std::size_t waiting = std::ranges::count_if(impact.jobs, &Occupant::is_waiting);
  const std::size_t running = impact.jobs.size() - hidden - waiting;
  std::string text = running == 0 ? "no running job" : count_of(running, "running job");
  if (hidden > 0) text = (running == 0 ? "" : text + " and ") + "perhaps other users' jobs";
  if (waiting > 0) text += ", and nodes that are kept for " + count_of(waiting, "waiting job");
  if (impact.quiet_at == 0) return text + ". It is quiet now.";
  if (impact.quiet_at == kForever) return text + ". When it will be quiet is not known.";
  return text + ". It is quiet by " + to_utc_text(impact.quiet_at) +
         ", if no more jobs start there.";
}

std::string fabric_sentence(const OutageImpact& impact) {
  std::vector<std::string> parts;
  const auto add = [&](std::size_t count, const char* verb, const char* noun) {
    if (count > 0) parts.push_back(verb + count_of(count, noun));
  };
  const auto broken = [&](bool is_domain) {
    return std::ranges::count_if(impact.sets, [&](const NodeSet& set) {
      return set.is_domain == is_domain && set.breaks();
    });
  };
  add(impact.cut_off.nodes.size(), "cuts off ", "node");
  add(impact.ports.size(), "takes down ", "node port");
  double most = 0;
  for (const ThinnedSwitch& one : impact.thinned)
    most = std::max(most, 1 - 1.0 * one.cables_after / one.cables_before);
  if (const std::size_t count = impact.thinned.size()) {
    parts.push_back(fmt::format("takes up to {:.3g}% of the uplinks of {} switch{}", 100 * most,
                                count, count == 1 ? "" : "es"));
  }
  add(broken(false), "breaks ", "whole group");
  add(broken(true), broken(false) > 0 ? "" : "breaks ", "whole NVLink domain");
  if (parts.empty()) return "It cuts nothing off, and breaks no whole group or NVLink domain.";
  const std::string last = std::move(parts.back());
  parts.pop_back();
  return fmt::format("It {}{}{}.", fmt::join(parts, ", "), parts.empty() ? "" : " and ", last);
}

void add_outage_conclusion(View& view, const Outage& outage, const OutageImpact& impact) {
  const char* both = impact.switches.empty() || impact.nodes.names.empty() ? "" : " and ";
  const std::string what = first_few(impact.switches) + both + impact.nodes.text();
  const std::string conclusion =
      outage.activity
          ? fmt::format("Taking {} out of service hits {} {}", what, jobs_sentence(impact),
                        fabric_sentence(impact))
          : fmt::format("Taking {} out of service {} Without Slurm, jobs are left out.", what,
                        fabric_sentence(impact).substr(std::string_view("It ").size()));
  view.say("{}", conclusion);
  view.field("conclusion", conclusion);
  view.field("switches", impact.switches);
  view.field("nodes", impact.nodes);
}

// The tables.

/// With an empty line above, unless it has no rows.
void add_section(View& view, const char* member, const auto& items, const auto& fill) {
  if (!items.empty()) view.say("");
  view.list(member, items, fill);
}

void add_drain(View& row, const RailMap& map, const Drain& drain) {
  const bool known = drain.empty_at < kForever;
  row.column("DRAIN", "node", map.at(drain.node).name);
  row.column("CONDITION", "condition",
             !drain.in_service ? "out_of_service"
             : drain.sick      ? "sick"
                               : "sound");
  row.cell("EMPTY", drain.empty_at == 0 ? "now" : known ? to_utc_text(drain.empty_at) : "");
  row.field("empty_at", only_if(known, drain.empty_at));
  row.column("IDLE_GPU_H", "idle_gpu_hours",
             Figure::fixed(only_if(known, drain.idle_gpu_hours), 1));
  row.column("COST_GPU_H", "gpu_hours", Figure::fixed(only_if(known, drain.gpu_hours), 1));
  row.cell("BREAKS", fmt::to_string(fmt::join(drain.breaks, ",")));
  row.field("breaks", drain.breaks);
}

/// Switches that fare alike share a row. A topology file gives no cables, and only a scan rates.
void add_thinned(View& view, const RailMap& map, std::span<const ThinnedSwitch> thinned) {
  std::map<std::tuple<int, std::uint32_t, std::uint32_t, double>, std::vector<std::string>> alike;
  for (const ThinnedSwitch& one : thinned) {
    const Switch& device = map.at(one.id);
    alike[{device.tier, one.cables_after, one.cables_before, device.uplink_gbps}].push_back(
        device.name);
  }
  const bool counted = overall_fabric(map).source <= Source::Links;
  add_section(view, "uplinks", alike, [&](View& row, const auto& each) {
    const auto [tier, after, before, gbps] = each.first;
    row.column("TIER", "tier", tier);
    row.column("UPLINKS", "cables_before", only_if(counted, before));
    row.column("AFTER", "cables_after", only_if(counted, after));
    row.column("GB/S", "gbps_before", Figure::fixed(only_if(gbps > 0, gbps), 0));
    row.column("AFTER", "gbps_after", Figure::fixed(only_if(gbps > 0, gbps * after / before), 0));
    row.cell("SWITCHES", Sentence{first_few(each.second)});
    row.field("switches", each.second);
  });
}

void add_cut_off(View& view, const RailMap& map, const CutOff& cut) {
  std::vector<std::string> leaves;
  leaves.reserve(cut.leaves.size());
  for (const SwitchId id : cut.leaves) leaves.push_back(map.at(id).name);
  const Hosts nodes{names_of(map, cut.nodes)};
  if (!leaves.empty() || !cut.nodes.empty()) view.say("");
  if (!cut.nodes.empty()) view.say("Nodes cut off: {}", nodes.text());
  if (!leaves.empty()) view.say("Leaves cut off: {}", first_few(leaves));
  view.field("cut_off_nodes", nodes);
  view.field("cut_off_leaves", leaves);
}

void add_fabric_losses(View& view, const RailMap& map, const OutageImpact& impact) {
  add_cut_off(view, map, impact.cut_off);
  add_section(view, "rails", impact.rails, [&](View& row, const auto& lost) {
    row.column("RAIL", "rail", map.at(lost.first).name);
    row.column("PORTS_LOST", "ports", lost.second.ports);
    row.column("NODES_WITHOUT_IT", "nodes", Hosts{names_of(map, lost.second.nodes)});
  });
  view.list("ports", impact.ports, [&](View& row, const auto& lost) {
    const auto& [node, port] = lost;
    row.field("node", node->name);
    row.nullable("hca", port->hca);
    row.field("hca_port", port->hca_port);
    row.field("rail", map.at(port->rail).name);
    row.field("leaf", map.at(port->leaf.value_or(SwitchId{})).name);
  });
  add_thinned(view, map, impact.thinned);
  add_section(view, "sets", impact.sets, [](View& row, const NodeSet& set) {
    row.column("KIND", "kind", set.is_domain ? "nvlink_domain" : "group");
    row.column("NAME", "name", set.name);
    row.column("NODES", "size", set.nodes.size());
    row.column("SOUND", "sound_before", set.sound_before);
    row.column("AFTER", "sound_after", set.sound_after);
    row.column("BREAKS", "breaks", set.breaks());
  });
}

ExitStatus run_impact(const ImpactOptions& options) {
  if (options.cheapest == 0 && (options.among || options.partition || options.length))
    throw InputError("--among, --partition and --for go with --cheapest COUNT");
  if (options.cheapest == 0 && options.switches.empty() && !options.nodes)
    throw InputError("give --switch NAME, --nodes HOSTLIST or --cheapest COUNT");
  const RailMap map = options.map.load();
  Outage outage{map};
  for (const std::string& name : options.switches)
    outage.switches[require_switch(map, name)] = true;
  if (options.nodes) {
    for (const NodeId id : require_nodes(map, *options.nodes)) outage.nodes[index_of(id)] = true;
  }
  if (!options.no_slurm) outage.activity = ask_activity(map);
  std::vector<Drain> drains;
  if (options.cheapest > 0) {
    drains = cheapest_drains(outage, drain_candidates(outage, options), options.cheapest,
                             std::time(nullptr), options.length.value_or(8 * 3600));
  }
  for (const Drain& drain : drains) outage.nodes[index_of(drain.node)] = true;

  const OutageImpact impact = impact_of(outage);
  View view({.json = options.json, .width = terminal_width()});
  add_outage_conclusion(view, outage, impact);
  add_section(view, "cheapest", drains,
              [&](View& row, const Drain& drain) { add_drain(row, map, drain); });
  if (outage.activity) {
    if (!impact.jobs.empty()) view.say("");
    add_jobs_on_nodes(view, map, impact.jobs);
    view.field("quiet_at", only_if(impact.quiet_at < kForever, impact.quiet_at));
  }
  add_fabric_losses(view, map, impact);
  view.print();
  return ExitStatus::Fine;
}

}  // namespace

void add_impact_command(Command& program) {
  Command command = program.subcommand(
      "impact", "Say what taking switches or nodes out of service would hit, or which cost least");
  ImpactOptions& options = command.runs(run_impact);
  options.map.add_to(command);
  command.option("--switch NAME", options.switches,
                 "A leaf, spine or core that goes; repeat it for more");
  command.option("-n,--nodes HOSTLIST", options.nodes, "Nodes that go");
  command
      .option("--cheapest COUNT", options.cheapest, "Choose so many nodes that cost least to drain")
      .range(1, kMaxNodes);
  command.option("--among HOSTLIST", options.among, "Choose among these nodes");
  command.option("-p,--partition NAME", options.partition, "Choose within this partition");
  command.parsed("--for TIME", options.length, parse_seconds,
                 "How long the chosen nodes will be out (8h)");
  command.flag("--no-slurm", options.no_slurm, "Do not ask Slurm for jobs and drained nodes");
  command.flag("--json", options.json, "Print JSON");
}

}  // namespace railyard
