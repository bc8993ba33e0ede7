// `railyard impact`: what an outage would hit, with the conclusion first.
#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <map>
#include <tuple>

#include "daemon/common/map_option.h"
#include "daemon/railyard/commands.h"
#include "daemon/railyard/fabric/outage.h"
#include "topo/base/error.h"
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
  std::optional<std::string> length;
  bool no_slurm = false;
  bool json = false;
};

// What is asked.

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

Seconds outage_length(const ImpactOptions& options) try {
  return parse_seconds(options.length.value_or("8h"));
} catch (const InputError& error) {
  throw InputError(fmt::format("--for: {}", error.what()));
}

// What is hit.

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

OutageImpact impact_of(const Outage& outage) {
  OutageImpact impact{.thinned = thinned_switches(outage),
                      .cut_off = cut_off_by(outage),
                      .sets = node_sets(outage),
                      .jobs = jobs_hit_by(outage)};
  for (std::size_t i = 0; i < outage.switches.size(); ++i) {
    if (outage.switches[i]) impact.switches.push_back(outage.map.switches[i].name);
  }
  for (std::uint32_t i = 0; i < outage.nodes.size(); ++i) {
    if (outage.nodes[i]) impact.nodes.names.push_back(outage.map.nodes[i].name);
    add_lost_ports(impact, outage, NodeId{i});
  }
  std::erase_if(impact.sets,
                [](const NodeSet& set) { return set.sound_after == set.sound_before; });
  for (const JobOnNodes& job : impact.jobs) {
    if (!job.is_waiting()) impact.quiet_at = std::max(impact.quiet_at, job.until);
  }
  return impact;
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

std::string tenths_text(double value) { return fmt::format("{:.1f}", value); }

void add_drain(View& row, const RailMap& map, const Drain& drain) {
  const bool known = drain.empty_at < kForever;
  row.column("DRAIN", "node", map.at(drain.node).name);
  row.column("CONDITION", "condition",
             !drain.in_service ? "out_of_service"
             : drain.sick      ? "sick"
                               : "sound");
  row.cell("EMPTY", drain.empty_at == 0 ? "now" : known ? to_utc_text(drain.empty_at) : "");
  row.field("empty_at", only_if(known, drain.empty_at));
  row.cell("IDLE_GPU_H", only_if(known, tenths_text(drain.idle_gpu_hours)));
  row.field("idle_gpu_hours", only_if(known, drain.idle_gpu_hours));
  row.cell("COST_GPU_H", only_if(known, tenths_text(drain.gpu_hours)));
  row.field("gpu_hours", only_if(known, drain.gpu_hours));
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
    const auto rate = [&, known = gbps > 0](const char* heading, const char* member, double value) {
      row.cell(heading, only_if(known, fmt::format("{:.0f}", value)));
      row.field(member, only_if(known, value));
    };
    row.column("TIER", "tier", tier);
    row.column("UPLINKS", "cables_before", only_if(counted, before));
    row.column("AFTER", "cables_after", only_if(counted, after));
    rate("GB/S", "gbps_before", gbps);
    rate("AFTER", "gbps_after", gbps * after / before);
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
                             std::time(nullptr), outage_length(options));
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
  command.option("--for TIME", options.length, "How long the chosen nodes will be out (8h)");
  command.flag("--no-slurm", options.no_slurm, "Do not ask Slurm for jobs and drained nodes");
  command.flag("--json", options.json, "Print JSON");
}

}  // namespace railyard
