// `railyard show`: the groups by rails, or the ports of some nodes, or one job.
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <unordered_map>

#include "daemon/railyard/commands.h"
#include "daemon/railyard/views/activity.h"
#include "topo/base/bits.h"
#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/json/view.h"
#include "topo/model/finding_reach.h"
#include "topo/model/map_queries.h"
#include "topo/store/printed_json.h"

namespace railyard {
namespace {

Tone tone_of(Health health) {
  if (health == Health::Ok) return Tone::Good;
  return health < Health::Dead ? Tone::Warning : Tone::Bad;
}

std::optional<std::string> name_of_leaf(const RailMap& map, std::optional<SwitchId> leaf) {
  return leaf ? std::optional(map.at(*leaf).name) : std::nullopt;
}

Hosts hosts_where(const RailMap& map, std::vector<NodeId> nodes, const auto& wanted) {
  std::erase_if(nodes, std::not_fn(wanted));
  return {names_of(map, nodes)};
}

// The overview.

// In the order of Health.
constexpr std::string_view kHealthLetters = ".esxd";

constexpr std::pair<char, std::string_view> kLegend[] = {
    {'.', "sound"},
    {'d', "ports down"},
    {'x', "ports dead"},
    {'s', "ports slow"},
    {'e', "ports with errors"},
    {'c', "ports miscabled"},
    {'!', "fault at the leaf"},
    {'?', "no leaf"},
    {'~', "last known state"},
    {'-', "not a rail of these nodes"},
};

struct PortCounts {
  std::array<std::uint32_t, kHealthWords.size()> by_health{};
  bool empty() const { return by_health == PortCounts().by_health; }
};

void visit_fields(const PortCounts& ports, View& view) {
  for (std::size_t health = 0; health < kHealthWords.size(); ++health) {
    view.field(kHealthWords[health].data(), ports.by_health[health]);
  }
}

/// The state of one rail in one group.
struct RailTally {
  std::string rail;
  std::optional<std::string> leaf;
  PortCounts ports;
  std::uint32_t miscabled = 0;
  bool stale = false;
};

void visit_fields(const RailTally& tally, View& view) {
  view.field("rail", tally.rail);
  view.field("leaf", tally.leaf);
  view.field("ports", tally.ports);
  view.field("miscabled", tally.miscabled);
  view.field("stale", tally.stale);
}

RailTally tally_rail(const RailMap& map, const Group& group, RailId rail) {
  RailTally tally{map.at(rail).name, name_of_leaf(map, leaf_of(map, group, rail))};
  for (const NodeId id : group.nodes) {
    const Node& node = map.at(id);
    if (ports_on(node, rail).empty()) continue;
    ++tally.ports.by_health[index_of(health_of(node, rail))];
    if ((miscabled_rails(map, node) & rail_bit(rail)) != 0) ++tally.miscabled;
    tally.stale = tally.stale || ports_on(node, rail).front().stale;
  }
  return tally;
}

// Such as "2d1s": two ports are down and one is slow.
TableCell rail_cell(const RailTally& tally, const std::set<std::string_view>& faulty_switches) {
  if (tally.ports.empty()) return {"-"};
  if (!tally.leaf) return {"?", Tone::Bad};
  TableCell cell{"", Tone::Warning};
  for (std::size_t health = kHealthWords.size() - 1; health > 0; --health) {
    if (tally.ports.by_health[health] == 0) continue;
    if (cell.text.empty()) cell.tone = tone_of(static_cast<Health>(health));
    cell.text += std::to_string(tally.ports.by_health[health]) + kHealthLetters[health];
  }
  if (tally.miscabled > 0) cell.text += std::to_string(tally.miscabled) + 'c';
  if (faulty_switches.contains(*tally.leaf)) cell.text += '!';
  if (tally.stale) cell.text += '~';
  return cell.text.empty() ? TableCell{".", Tone::Good} : cell;
}

void add_free_nodes(View& row, const RailMap& map, const std::vector<NodeId>& nodes,
                    const Activity& activity) {
  const Hosts free =
      hosts_where(map, nodes, [&](NodeId id) { return activity[index_of(id)].idle; });
  row.cell("FREE", free.names.size());
  row.field("free", free);
}

void add_group_activity(View& row, const RailMap& map, const Group& group,
                        const Activity& activity) {
  add_free_nodes(row, map, group.nodes, activity);
  const auto is_held = [&](NodeId id) { return activity[index_of(id)].held_by != 0; };
  row.field("held", hosts_where(map, group.nodes, is_held));
  std::set<std::uint32_t> jobs;
  for (const NodeId id : group.nodes) {
    jobs.insert(activity[index_of(id)].jobs.begin(), activity[index_of(id)].jobs.end());
  }
  row.cell("JOBS", first_jobs(jobs, 3, jobs.size()));
  row.field("jobs", jobs);
}

void add_groups(View& view, const RailMap& map, const std::optional<Activity>& activity) {
  // A finding that also names a node shows in that node's port.
  std::set<std::string_view> faulty_switches;
  for (const Finding& finding : map.findings) {
    if (finding.node.empty()) faulty_switches.insert(finding.switch_name);
  }
  std::string marks;
  view.list("groups", map.groups, [&](View& row, const Group& group) {
    row.column("GROUP", "name", group.name);
    row.column("POD", "pod", group.pod);
    row.field("island", group.island);
    row.cell("NODES", group.nodes.size());
    std::vector<RailTally> rails;
    for (std::size_t rail = 0; rail < map.rails.size(); ++rail) {
      const RailTally tally = tally_rail(map, group, static_cast<RailId>(rail));
      const TableCell cell = rail_cell(tally, faulty_switches);
      row.cell(tally.rail.starts_with("rail") ? "R" + tally.rail.substr(4) : tally.rail, cell.text,
               cell.tone);
      marks += cell.text;
      if (!tally.ports.empty()) rails.push_back(tally);
    }
    row.field("rails", rails);
    if (activity) add_group_activity(row, map, group, *activity);
    row.column("NODELIST", "nodes", Hosts{names_of(map, group.nodes)});
  });
  std::vector<std::string> meanings;
  for (const auto& [mark, meaning] : kLegend) {
    if (marks.find(mark) != std::string::npos)
      meanings.push_back(fmt::format("{} {}", mark, meaning));
  }
  view.say("");
  view.say("Rails: {}", fmt::join(meanings, "   "));
}

std::string features_of(const Fabric& fabric) {
  const double ratio = fabric.oversubscription;
  return (ratio > 0 ? fmt::format("; uplinks {:.3g}:1", ratio) : "") +
         (fabric.sharp ? "; SHARP" : "") +
         (fabric.routing == Routing::Unknown
              ? ""
              : fmt::format("; {} routing", kRoutingWords[index_of(fabric.routing)]));
}

void add_fabric(View& view, const Fabric& fabric, std::size_t rails) {
  view.field("shape", fabric.shape);
  view.field("rail_optimized", fabric.rail_optimized);
  view.field("rails", rails);
  view.field("tiers", fabric.tiers);
  view.field("oversubscription", fabric.oversubscription);
  view.field("sharp", fabric.sharp);
  view.field("ethernet", fabric.ethernet);
  view.field("spines_known", fabric.spines_known);
  view.field("routing", std::string(kRoutingWords[index_of(fabric.routing)]));
}

void add_islands(View& view, const RailMap& map) {
  struct Island {
    std::vector<std::string> groups;
    std::size_t nodes = 0;
    RailMask rails = 0;
  };
  std::vector<Island> islands(map.fabrics.size());
  for (const Group& group : map.groups) {
    islands[group.island].groups.push_back(group.name);
    islands[group.island].nodes += group.nodes.size();
    islands[group.island].rails |= rails_of(map, group);
  }
  view.field("islands", islands.size());
  view.list("fabrics", islands, [&](View& row, const Island& island) {
    const std::size_t number = &island - islands.data();
    const Fabric& fabric = map.fabrics[number];
    row.field("island", number);
    row.field("groups", island.groups);
    add_fabric(row, fabric, count_bits(island.rails));
    if (islands.size() == 1) return;
    row.say("Island {}: {}, {}, {}, {}{}{}", number, to_string(fabric.shape),
            count_of(island.nodes, "node"), count_of(count_bits(island.rails), "rail"),
            count_of(fabric.tiers, "tier"), fabric.ethernet ? "; RoCE" : "", features_of(fabric));
  });
}

void add_domains(View& view, const RailMap& map, const std::optional<Activity>& activity) {
  const std::vector<std::vector<NodeId>> members = nodes_by_domain(map);
  if (!members.empty()) view.say("");
  view.list("nvlink_domains", map.domains, [&](View& row, const NvlinkDomain& domain) {
    const std::vector<NodeId>& nodes = members[&domain - map.domains.data()];
    const Hosts sick =
        hosts_where(map, nodes, [&](NodeId id) { return map.at(id).nvlink != Health::Ok; });
    row.column("NVLINK", "name", domain.name);
    row.field("id", domain.id);
    row.cell("NODES", nodes.size());
    row.column("UNHEALTHY", "unhealthy", sick, Tone::Warning);
    if (activity) add_free_nodes(row, map, nodes, *activity);
    row.column("NODELIST", "nodes", Hosts{names_of(map, nodes)});
  });
}

void add_overview(View& view, const RailMap& map, const std::optional<Activity>& activity) {
  const Fabric overall = overall_fabric(map);
  view.say("{}{}", summary_of(map), features_of(overall));
  add_fabric(view, overall, map.rails.size());
  view.field("pods", map.pods);
  view.field("scanned_at", map.scanned_at);
  add_islands(view, map);
  view.say("");
  add_groups(view, map, activity);
  if (view.style().rows_only()) return;
  const std::vector<NodeType> types = node_types_of(map);
  view.list("node_types", types, [&](View& row, const NodeType& type) {
    row.field("name", type.name);
    row.field("gpus", type.gpus);
    row.field("rails", type.rails);
    if (row.style().json) row.field("nodes", names_of(map, type.nodes));
    if (types.size() > 1)
      row.say("Type {}: {}", type.name, compress_hostlist(names_of(map, type.nodes)));
  });
  view.list("left_out", map.left_out, [](View& row, const LeftOut& hosts) {
    row.say("Left out, since {}: {}", hosts.reason, hosts.hosts);
    visit_fields(hosts, row);
  });
  if (!map.findings.empty())
    view.say("{}: see 'railyard check'", count_of(map.findings.size(), "finding"));
  const auto is_held = [](const NodeActivity& node) { return node.held_by != 0; };
  if (const std::size_t held = activity ? std::ranges::count_if(*activity, is_held) : 0) {
    view.say("Waiting jobs hold {}, not counted as free: see 'railyard waiting'",
             count_of(held, "node"));
  }
  add_domains(view, map, activity);
}

// The ports of some nodes.

TableCell health_cell(const RailMap& map, const Node& node, const RailPort& port) {
  TableCell cell{to_string(port.health), tone_of(port.health)};
  if (is_miscabled(map, node, port)) {
    cell.text = port.health == Health::Ok ? "miscabled" : cell.text + ",miscabled";
  }
  if (port.stale) cell.text += ",stale";
  if (cell.text != "ok" && port.health == Health::Ok) cell.tone = Tone::Warning;
  return cell;
}

void add_port(View& row, const RailMap& map, const Node& node, const RailPort& port) {
  row.cell("NODE", node.name);
  row.column("RAIL", "rail", map.at(port.rail).name);
  row.field("plane", port.plane);
  row.cell("HCA", port.hca.empty() ? "" : fmt::format("{}:{}", port.hca, port.hca_port));
  row.nullable("hca", port.hca);
  row.field("hca_port", port.hca_port);
  row.nullable("guid", port.guid);
  row.column("GPUS", "gpus", Bits{gpus_of(node, port)});
  row.column("RATE", "rate", only_if(port.rate.lanes != 0, port.rate));
  const TableCell health = health_cell(map, node, port);
  row.cell("HEALTH", health.text, health.tone);
  row.field("health", port.health);
  row.field("miscabled", is_miscabled(map, node, port));
  row.field("stale", port.stale);
  row.column("LEAF", "leaf", name_of_leaf(map, port.leaf));
  const std::string leaf_port =
      port.leaf ? port_word(map.at(*port.leaf).port_names, port.leaf_port) : "";
  row.cell("PORT", leaf_port);
  row.field("leaf_port", only_if(port.leaf.has_value(), port.leaf_port));
  if (port.leaf && !map.at(*port.leaf).port_names.empty()) row.field("leaf_port_name", leaf_port);
  row.field("cabled_rail", only_if(port.leaf.has_value(), map.at(port.cabled_rail).name));
}

/// `now` is null without Slurm.
void add_node_heading(View& view, const RailMap& map, const Node& node, const NodeActivity* now) {
  const Group& group = map.at(node.group);
  std::string text = fmt::format("{}: {}, pod {}; named by its {}", node.name, group.name,
                                 group.pod, to_string(node.identity));
  view.field("name", node.name);
  view.field("group", group.name);
  view.field("pod", group.pod);
  view.field("identity", node.identity);
  if (node.domain) {
    text +=
        fmt::format("; NVLink domain {}, {}", map.at(*node.domain).name, to_string(node.nvlink));
    view.field("nvlink_domain", map.at(*node.domain).name);
  }
  if (node.domain || node.nvlink != Health::Ok) view.field("nvlink_health", node.nvlink);
  if (now != nullptr && now->state.empty()) {
    text += "; not in Slurm";
  } else if (now != nullptr) {
    text += "; " + now->state;
    if (!now->jobs.empty()) text += fmt::format("; jobs {}", fmt::join(now->jobs, ","));
    if (now->held_by != 0) text += fmt::format("; held by waiting job {}", now->held_by);
    view.field("state", now->state);
    view.field("jobs", now->jobs);
    view.sparse("held_by", now->held_by, 0U);
  }
  view.say("{}", text);
}

void add_reason(View& view, const Node& node, const Reason& reason) {
  if (reason.hca.empty()) {
    view.say("{} is a node, since {}", node.name, reason.reason);
    return view.field("reason", reason.reason);
  }
  view.say("{} is not a rail, since {}", reason.hca, reason.reason);
  Json::Value& port = view.json()["other_ports"].append(Json::objectValue);
  port["hca"] = reason.hca;
  port["reason"] = reason.reason;
}

void add_nodes(View& view, const RailMap& map, const std::vector<NodeId>& nodes,
               const std::optional<Activity>& activity) {
  std::unordered_map<std::string, std::vector<const Reason*>> reasons;
  for (const Reason& reason : map.reasons) {
    for (std::string& host : expand_hostlist(reason.hosts))
      reasons[std::move(host)].push_back(&reason);
  }
  const ReachFinder finder(map);
  std::vector<std::vector<const Finding*>> findings(map.nodes.size());
  for (const Finding& finding : map.findings) {
    for (const NodeId id : finder.reach_of(finding).nodes)
      findings[index_of(id)].push_back(&finding);
  }
  view.list("nodes", nodes, [&](View& part, NodeId id) {
    const Node& node = map.at(id);
    if (id != nodes.front()) part.say("");
    add_node_heading(part, map, node, activity ? &(*activity)[index_of(id)] : nullptr);
    part.list("ports", node.ports,
              [&](View& row, const RailPort& port) { add_port(row, map, node, port); });
    if (part.style().rows_only()) return;
    for (const Reason* reason : reasons[node.name]) add_reason(part, node, *reason);
    part.list("findings", findings[index_of(id)], [](View& row, const Finding* finding) {
      row.say("{}: {}", to_string(finding->kind), finding->message);
      visit_fields(PrintedFinding{*finding}, row);
    });
  });
}

// One job.

/// What a job has of a node. The table has one row for all nodes that agree in this.
struct JobShare {
  bool unmapped = false;
  GroupId group{};
  GpuMask gpus = 0;
  RailMask rails = 0;
  Health health = Health::Ok;
  auto operator<=>(const JobShare&) const = default;  // NOLINT(modernize-use-nullptr)
};

JobShare share_of_rank(const RailMap& map, const MappedJob& mapped, std::size_t rank) {
  const Node& node = map.at(mapped.placement.nodes[rank]);
  JobShare share{false, node.group, mapped.placement.gpus[rank], mapped.rails[rank], node.nvlink};
  for (const RailPort& port : node.ports) {
    if ((share.rails & rail_bit(port.cabled_rail)) != 0)
      share.health = std::max(share.health, health_of(node, port.rail));
  }
  return share;
}

void add_share(View& row, const RailMap& map, const JobShare& share, std::size_t nodes) {
  const bool known = !share.unmapped;
  row.column("GROUP", "group", only_if(known, map.at(share.group).name));
  row.cell("POD", only_if(known, map.at(share.group).pod));
  row.cell("NODES", nodes);
  row.column("GPUS", "gpus", Bits{share.gpus});
  row.column("RAILS", "rails", Bits{share.rails});
  row.column("HEALTH", "health", known ? to_string(share.health) : "unmapped",
             known ? tone_of(share.health) : Tone::Warning);
}

void add_job(View& view, const RailMap& map, const MappedJob& mapped) {
  const SlurmJob& job = mapped.job;
  const std::vector<NodeId>& nodes = mapped.placement.nodes;
  view.say("Job {} ({}) of {}: {}{}", job.id, job.fields.get("JobName"), job.user, job.state,
           job.nodes.empty() ? ", with no nodes" : "");
  view.field("job", job.id);
  view.field("name", job.fields.get("JobName"));
  view.field("user", job.user);
  view.field("state", job.state);
  view.field("unmapped", mapped.unmapped);
  if (!nodes.empty()) {
    view.say("{}", cost_summary(mapped));
    view.say("");
    add_cost(view.json(), mapped.placement.cost);
  }
  if (view.style().json) {
    return view.list("nodes", nodes, [&](View& row, const NodeId& id) {
      const Node& node = map.at(id);
      add_share(row, map, share_of_rank(map, mapped, &id - nodes.data()), 1);
      row.field("name", node.name);
      if (node.domain) row.field("nvlink_domain", map.at(*node.domain).name);
    });
  }
  std::map<JobShare, std::vector<std::string>> rows;
  for (std::size_t rank = 0; rank < nodes.size(); ++rank) {
    rows[share_of_rank(map, mapped, rank)].push_back(map.at(nodes[rank]).name);
  }
  if (!mapped.unmapped.empty()) rows[{.unmapped = true}] = mapped.unmapped;
  for (auto& [share, names] : rows) std::ranges::sort(names, natural_less);
  view.table(rows, [&](View& row, const auto& alike) {
    add_share(row, map, alike.first, alike.second.size());
    row.cell("NODELIST", Hosts{alike.second});
  });
}

// The command.

struct ShowOptions {
  MapOption map;
  std::optional<std::string> nodes;
  std::optional<std::string> job;
  std::string color = "auto";
  ViewStyle style;
  bool no_slurm = false;
};

bool wants_color(const std::string& when) {
  if (when != "auto") return when == "always";
  const std::string terminal = variable("TERM");
  return isatty(STDOUT_FILENO) != 0 && variable("NO_COLOR").empty() && !terminal.empty() &&
         terminal != "dumb";
}

ExitStatus run_show(const ShowOptions& options) {
  if (options.job && (options.nodes || options.no_slurm)) {
    throw InputError("--job goes with neither --nodes nor --no-slurm");
  }
  const RailMap map = options.map.load();
  const std::optional<Activity> activity =
      options.no_slurm || options.job ? std::nullopt : ask_activity(map);
  View view({options.style.json, options.style.no_header, wants_color(options.color)});
  if (options.job) {
    add_job(view, map, map_jobs(map, {require_job(*options.job)}).front());
  } else if (options.nodes) {
    add_nodes(view, map, require_nodes(map, *options.nodes), activity);
  } else {
    add_overview(view, map, activity);
  }
  view.print();
  return ExitStatus::Fine;
}

}  // namespace

void add_show_command(Command& program) {
  Command command = program.subcommand("show", "Show groups by rails, or some nodes, or a job");
  ShowOptions& options = command.runs(run_show);
  options.map.add_to(command);
  command.option("-n,--nodes HOSTLIST", options.nodes, "Show every port of these nodes");
  command.option("-j,--job JOBID", options.job, "Show this job's groups, GPUs and rails");
  command.flag("--json", options.style.json, "Print JSON");
  command.flag("-h,--noheader", options.style.no_header, "Print only the table's rows");
  command.flag("--no-slurm", options.no_slurm, "Do not ask Slurm for free nodes and jobs");
  command.option("--color", options.color, "When to color the table (auto)")
      .one_of({"auto", "always", "never"});
}

}  // namespace railyard
