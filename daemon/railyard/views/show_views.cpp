#include "daemon/railyard/views/show_views.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <unordered_map>

#include "topo/base/bits.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/json/json.h"
#include "topo/model/map_queries.h"
#include "topo/store/printed_json.h"

namespace railyard {
namespace {

// The state of one rail in one group.
struct RailTally {
  /// Ports, in the order of Health.
  std::array<std::uint32_t, kHealthWords.size()> ports{};
  std::uint32_t miscabled = 0;
  bool stale = false;
  bool has_leaf = false;
  bool leaf_has_finding = false;
};

struct FabricTally {
  std::vector<std::string> groups;
  std::size_t nodes = 0;
  RailMask rails = 0;
};

std::vector<FabricTally> tally_fabrics(const RailMap& map) {
  std::vector<FabricTally> tallies(map.fabrics.size());
  for (const Group& group : map.groups) {
    tallies[group.island].groups.push_back(group.name);
    tallies[group.island].nodes += group.nodes.size();
    tallies[group.island].rails |= rails_of(map, group);
  }
  return tallies;
}

struct GroupLoad {
  std::vector<NodeId> free;
  std::vector<NodeId> held;
  std::vector<std::uint32_t> jobs;
};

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

// A finding that also names a node shows in that node's port.
std::set<std::string_view> switches_with_findings(const RailMap& map) {
  std::set<std::string_view> names;
  for (const Finding& finding : map.findings) {
    if (finding.node.empty()) names.insert(finding.switch_name);
  }
  return names;
}

RailTally tally_rail(const RailMap& map, const Group& group, RailId rail,
                     const std::set<std::string_view>& faulty_switches) {
  const std::optional<SwitchId> leaf = leaf_of(map, group, rail);
  RailTally tally{.has_leaf = leaf.has_value(),
                  .leaf_has_finding = leaf && faulty_switches.contains(map.at(*leaf).name)};
  for (const NodeId id : group.nodes) {
    const Node& node = map.at(id);
    if (ports_on(node, rail).empty()) continue;
    ++tally.ports[index_of(health_of(node, rail))];
    if ((miscabled_rails(map, node) & rail_bit(rail)) != 0) ++tally.miscabled;
    tally.stale = tally.stale || ports_on(node, rail).front().stale;
  }
  return tally;
}

// Such as "2d1s": two ports are down and one is slow.
TableCell rail_cell(const RailTally& tally) {
  if (tally.ports == RailTally{}.ports) return {"-"};
  if (!tally.has_leaf) return {"?", Tone::Bad};
  TableCell cell{"", Tone::Warning};
  for (std::size_t health = tally.ports.size() - 1; health > 0; --health) {
    if (tally.ports[health] == 0) continue;
    if (cell.text.empty()) cell.tone = tone_of(static_cast<Health>(health));
    cell.text += std::to_string(tally.ports[health]) + kHealthLetters[health];
  }
  if (tally.miscabled > 0) cell.text += std::to_string(tally.miscabled) + 'c';
  if (tally.leaf_has_finding) cell.text += '!';
  if (tally.stale) cell.text += '~';
  return cell.text.empty() ? TableCell{".", Tone::Good} : cell;
}

GroupLoad load_of(const Group& group, const Activity& activity) {
  GroupLoad load;
  std::set<std::uint32_t> jobs;
  for (const NodeId id : group.nodes) {
    const NodeActivity& node = activity[index_of(id)];
    if (node.idle) load.free.push_back(id);
    if (node.held_by != 0) load.held.push_back(id);
    jobs.insert(node.jobs.begin(), node.jobs.end());
  }
  load.jobs.assign(jobs.begin(), jobs.end());
  return load;
}

// A busy group may hold hundreds of jobs, and the view must stay one line for each group.
std::string short_job_list(const std::vector<std::uint32_t>& jobs) {
  const std::size_t shown = std::min<std::size_t>(jobs.size(), 3);
  const std::string list = fmt::format("{}", fmt::join(jobs.begin(), jobs.begin() + shown, ","));
  return shown == jobs.size() ? list : fmt::format("{},+{}", list, jobs.size() - shown);
}

std::vector<std::string> overview_headings(const RailMap& map, bool with_slurm) {
  std::vector<std::string> headings{"GROUP", "POD", "NODES"};
  for (const Rail& rail : map.rails) {
    headings.push_back(rail.name.starts_with("rail") ? "R" + rail.name.substr(4) : rail.name);
  }
  if (with_slurm) headings.insert(headings.end(), {"FREE", "JOBS"});
  headings.emplace_back("NODELIST");
  return headings;
}

std::string overview_notes(const RailMap& map, const std::string& marks) {
  std::vector<std::string> meanings;
  for (const auto& [mark, meaning] : kLegend) {
    if (marks.find(mark) != std::string::npos)
      meanings.push_back(fmt::format("{} {}", mark, meaning));
  }
  std::string notes = fmt::format("\nRails: {}\n", fmt::join(meanings, "   "));
  if (const std::vector<NodeType> types = node_types_of(map); types.size() > 1) {
    for (const NodeType& type : types) {
      notes += fmt::format("Type {}: {}\n", type.name,
                           printable(compress_hostlist(names_of(map, type.nodes))));
    }
  }
  for (const LeftOut& hosts : map.left_out) {
    notes += printable(fmt::format("Left out, since {}: {}", hosts.reason, hosts.hosts)) + "\n";
  }
  if (!map.findings.empty()) {
    notes += count_of(map.findings.size(), "finding") + ": see 'railyard check'\n";
  }
  return notes;
}

std::string held_note(const std::optional<Activity>& activity) {
  const auto is_held = [](const NodeActivity& node) { return node.held_by != 0; };
  const std::size_t held = activity ? std::ranges::count_if(*activity, is_held) : 0;
  if (held == 0) return "";
  return "Waiting jobs hold " + count_of(held, "node") +
         ", not counted as free: see 'railyard waiting'\n";
}

std::string overview_summary(const RailMap& map) {
  const auto features = [](const Fabric& fabric) {
    const double ratio = fabric.oversubscription;
    return (ratio > 0 ? fmt::format("; uplinks {:.3g}:1", ratio) : "") +
           (fabric.sharp ? "; SHARP\n" : "\n");
  };
  std::string summary = summary_of(map) + features(overall_fabric(map));
  const std::vector<FabricTally> tallies = tally_fabrics(map);
  for (std::size_t i = 0; i < tallies.size() && tallies.size() > 1; ++i) {
    summary += fmt::format("Island {}: {}, {}, {}, {}", i, to_string(map.fabrics[i].shape),
                           count_of(tallies[i].nodes, "node"),
                           count_of(count_bits(tallies[i].rails), "rail"),
                           count_of(map.fabrics[i].tiers, "tier")) +
               (map.fabrics[i].ethernet ? "; RoCE" : "") + features(map.fabrics[i]);
  }
  return summary + "\n";
}

Json::Value fabric_json(const Fabric& fabric, std::size_t rails) {
  Json::Value value;
  value["shape"] = to_string(fabric.shape);
  value["rail_optimized"] = fabric.rail_optimized;
  value["rails"] = Json::UInt64{rails};
  value["tiers"] = fabric.tiers;
  value["oversubscription"] = fabric.oversubscription;
  value["sharp"] = fabric.sharp;
  value["ethernet"] = fabric.ethernet;
  value["spines_known"] = fabric.spines_known;
  return value;
}

void add_kinds_json(const RailMap& map, Json::Value& view) {
  const std::vector<FabricTally> tallies = tally_fabrics(map);
  for (std::size_t i = 0; i < tallies.size(); ++i) {
    Json::Value& entry =
        view["fabrics"].append(fabric_json(map.fabrics[i], count_bits(tallies[i].rails)));
    entry["island"] = Json::UInt64{i};
    entry["groups"] = json_list(tallies[i].groups);
  }
  for (const NodeType& type : node_types_of(map)) {
    Json::Value& entry = view["node_types"].append({});
    entry["name"] = type.name;
    entry["gpus"] = type.gpus ? Json::Value(*type.gpus) : Json::Value();
    entry["rails"] = type.rails;
    entry["nodes"] = json_list(names_of(map, type.nodes));
  }
  view["left_out"] = Json::arrayValue;
  for (const LeftOut& hosts : map.left_out) {
    Json::Value& entry = view["left_out"].append({});
    entry["reason"] = hosts.reason;
    entry["hosts"] = hosts.hosts;
  }
}

Json::Value rail_json(const RailMap& map, const Group& group, RailId rail, const RailTally& tally) {
  Json::Value value;
  value["rail"] = map.at(rail).name;
  value["stale"] = tally.stale;
  const std::optional<SwitchId> leaf = leaf_of(map, group, rail);
  value["leaf"] = leaf ? Json::Value(map.at(*leaf).name) : Json::Value();
  for (std::size_t health = 0; health < tally.ports.size(); ++health) {
    value["ports"][std::string(kHealthWords[health])] = tally.ports[health];
  }
  value["miscabled"] = tally.miscabled;
  return value;
}

}  // namespace

std::string overview_text(const RailMap& map, const std::optional<Activity>& activity,
                          TableStyle style) {
  const std::set<std::string_view> faulty_switches = switches_with_findings(map);
  std::vector<std::vector<TableCell>> rows;
  std::string marks;
  for (const Group& group : map.groups) {
    std::vector<TableCell>& row = rows.emplace_back();
    row = {{group.name}, {std::to_string(group.pod)}, {std::to_string(group.nodes.size())}};
    for (std::size_t rail = 0; rail < map.rails.size(); ++rail) {
      row.push_back(rail_cell(tally_rail(map, group, static_cast<RailId>(rail), faulty_switches)));
      marks += row.back().text;
    }
    if (activity) {
      const GroupLoad load = load_of(group, *activity);
      row.insert(row.end(), {{std::to_string(load.free.size())}, {short_job_list(load.jobs)}});
    }
    row.push_back({compress_hostlist(names_of(map, group.nodes))});
  }
  const std::string table =
      render_table(overview_headings(map, activity.has_value()), std::move(rows), style);
  return style.header ? overview_summary(map) + table + overview_notes(map, marks) +
                            held_note(activity) + domains_text(map, activity, style)
                      : table;
}

Json::Value overview_json(const RailMap& map, const std::optional<Activity>& activity) {
  Json::Value view = fabric_json(overall_fabric(map), map.rails.size());
  add_kinds_json(map, view);
  view["nvlink_domains"] = domains_json(map, activity);
  view["pods"] = map.pods;
  view["islands"] = Json::UInt64{map.fabrics.size()};
  view["scanned_at"] = Json::Int64{map.scanned_at};
  for (const Group& group : map.groups) {
    Json::Value& entry = view["groups"].append({});
    entry["name"] = group.name;
    entry["pod"] = group.pod;
    entry["island"] = group.island;
    entry["nodes"] = json_list(names_of(map, group.nodes));
    for_each_bit(rails_of(map, group), [&](std::uint32_t number) {
      const auto rail = static_cast<RailId>(number);
      entry["rails"].append(rail_json(map, group, rail, tally_rail(map, group, rail, {})));
    });
    if (!activity) continue;
    const GroupLoad load = load_of(group, *activity);
    entry["free"] = json_list(names_of(map, load.free));
    entry["held"] = json_list(names_of(map, load.held));
    entry["jobs"] = json_list(load.jobs);
  }
  return view;
}

namespace {

std::vector<std::string> names_where(const RailMap& map, std::vector<NodeId> nodes,
                                     const auto& wanted) {
  std::erase_if(nodes, [&](NodeId node) { return !wanted(node); });
  return names_of(map, nodes);
}

std::vector<std::string> sick_trays(const RailMap& map, const std::vector<NodeId>& nodes) {
  return names_where(map, nodes, [&](NodeId node) { return map.at(node).nvlink != Health::Ok; });
}

std::vector<std::string> idle_trays(const RailMap& map, const std::vector<NodeId>& nodes,
                                    const Activity& activity) {
  return names_where(map, nodes, [&](NodeId node) { return activity[index_of(node)].idle; });
}

}  // namespace

std::string domains_text(const RailMap& map, const std::optional<Activity>& activity,
                         TableStyle style) {
  if (map.domains.empty()) return "";
  const std::vector<std::vector<NodeId>> members = nodes_by_domain(map);
  std::vector<std::vector<TableCell>> rows;
  for (std::size_t i = 0; i < members.size(); ++i) {
    std::vector<TableCell>& row = rows.emplace_back();
    row = {{map.domains[i].name},
           {std::to_string(members[i].size())},
           {compress_hostlist(sick_trays(map, members[i])), Tone::Warning}};
    if (activity) row.push_back({std::to_string(idle_trays(map, members[i], *activity).size())});
    row.push_back({compress_hostlist(names_of(map, members[i]))});
  }
  std::vector<std::string> headings{"NVLINK", "NODES", "UNHEALTHY", "NODELIST"};
  if (activity) headings.insert(headings.end() - 1, "FREE");
  return "\n" + render_table(headings, std::move(rows), style);
}

Json::Value domains_json(const RailMap& map, const std::optional<Activity>& activity) {
  Json::Value list = Json::arrayValue;
  const std::vector<std::vector<NodeId>> members = nodes_by_domain(map);
  for (std::size_t i = 0; i < members.size(); ++i) {
    Json::Value& entry = list.append({});
    entry["name"] = map.domains[i].name;
    entry["id"] = map.domains[i].id;
    entry["nodes"] = json_list(names_of(map, members[i]));
    entry["unhealthy"] = json_list(sick_trays(map, members[i]));
    if (activity) entry["free"] = json_list(idle_trays(map, members[i], *activity));
  }
  return list;
}

namespace {

// Those that name the node, and those of its leaves and group that name no node.
std::vector<const Finding*> findings_about(const RailMap& map, const Node& node) {
  std::vector<const Finding*> findings;
  for (const Finding& finding : map.findings) {
    const auto at_leaf = [&](const RailPort& port) {
      return port.leaf && map.at(*port.leaf).name == finding.switch_name;
    };
    const bool shared = finding.node.empty() && (std::ranges::any_of(node.ports, at_leaf) ||
                                                 finding.group == map.at(node.group).name);
    if (shared || finding.node == node.name) findings.push_back(&finding);
  }
  return findings;
}

/// The map's reasons, by the names of their hosts.
using ReasonsByHost = std::unordered_map<std::string, std::vector<const Reason*>>;

ReasonsByHost reasons_by_host(const RailMap& map) {
  ReasonsByHost reasons;
  for (const Reason& reason : map.reasons) {
    for (std::string& host : expand_hostlist(reason.hosts))
      reasons[std::move(host)].push_back(&reason);
  }
  return reasons;
}

std::string reason_line(const Node& node, const Reason& reason) {
  return printable(reason.hca.empty()
                       ? fmt::format("{} is a node, since {}", node.name, reason.reason)
                       : fmt::format("{} is not a rail, since {}", reason.hca, reason.reason)) +
         "\n";
}

void add_reasons(const std::vector<const Reason*>& reasons, Json::Value& node) {
  for (const Reason* reason : reasons) {
    Json::Value& place = reason->hca.empty() ? node : node["other_ports"].append(Json::objectValue);
    place["reason"] = reason->reason;
    if (!reason->hca.empty()) place["hca"] = reason->hca;
  }
}

TableCell health_cell(const RailMap& map, const Node& node, const RailPort& port) {
  TableCell cell{to_string(port.health), tone_of(port.health)};
  if (is_miscabled(map, node, port)) {
    cell.text = port.health == Health::Ok ? "miscabled" : cell.text + ",miscabled";
  }
  if (port.stale) cell.text += ",stale";
  if (cell.text != "ok" && port.health == Health::Ok) cell.tone = Tone::Warning;
  return cell;
}

std::vector<TableCell> port_row(const RailMap& map, const Node& node, const RailPort& port) {
  return {{node.name},
          {map.at(port.rail).name},
          {port.hca.empty() ? "" : fmt::format("{}:{}", port.hca, port.hca_port)},
          {bit_ranges(gpus_of(node, port))},
          {port.rate.lanes != 0 ? to_string(port.rate) : ""},
          health_cell(map, node, port),
          {port.leaf ? map.at(*port.leaf).name : ""},
          {port.leaf ? port_word(map.at(*port.leaf).port_names, port.leaf_port) : ""}};
}

std::string node_heading(const RailMap& map, NodeId id, const std::optional<Activity>& activity) {
  const Node& node = map.at(id);
  const Group& group = map.at(node.group);
  std::string text = fmt::format("{}: {}, pod {}; named by its {}", node.name, group.name,
                                 group.pod, to_string(node.identity));
  if (node.domain) {
    text +=
        fmt::format("; NVLink domain {}, {}", map.at(*node.domain).name, to_string(node.nvlink));
  }
  if (activity) {
    const NodeActivity& now = (*activity)[index_of(id)];
    text += "; " + (now.state.empty() ? "not in Slurm" : now.state);
    if (!now.jobs.empty()) text += fmt::format("; jobs {}", fmt::join(now.jobs, ","));
    if (now.held_by != 0) text += fmt::format("; held by waiting job {}", now.held_by);
  }
  return printable(text) + "\n";
}

Json::Value port_json(const RailMap& map, const Node& node, const RailPort& port) {
  const auto known = [](bool is_known, const Json::Value& value) {
    return is_known ? value : Json::Value();
  };
  Json::Value value;
  value["rail"] = map.at(port.rail).name;
  value["plane"] = port.plane;
  value["stale"] = port.stale;
  value["hca"] = known(!port.hca.empty(), port.hca);
  value["hca_port"] = port.hca_port;
  value["guid"] = known(port.guid != Guid{}, to_string(port.guid));
  value["gpus"] = json_bits(gpus_of(node, port));
  value["rate"] = known(port.rate.lanes != 0, to_string(port.rate));
  value["health"] = to_string(port.health);
  value["miscabled"] = is_miscabled(map, node, port);
  value["cabled_rail"] = known(port.leaf.has_value(), map.at(port.cabled_rail).name);
  value["leaf"] = port.leaf ? Json::Value(map.at(*port.leaf).name) : Json::Value();
  value["leaf_port"] = known(port.leaf.has_value(), port.leaf_port);
  if (port.leaf && map.at(*port.leaf).ethernet)
    value["leaf_port_name"] = port_word(map.at(*port.leaf).port_names, port.leaf_port);
  return value;
}

Json::Value node_json(const RailMap& map, const Node& node) {
  Json::Value value;
  value["name"] = node.name;
  value["group"] = map.at(node.group).name;
  value["pod"] = map.at(node.group).pod;
  if (node.domain) value["nvlink_domain"] = map.at(*node.domain).name;
  if (node.domain || node.nvlink != Health::Ok) value["nvlink_health"] = to_string(node.nvlink);
  value["identity"] = to_string(node.identity);
  for (const RailPort& port : node.ports) {
    value["ports"].append(port_json(map, node, port));
  }
  Json::Value& findings = value["findings"] = Json::arrayValue;
  for (const Finding* finding : findings_about(map, node)) findings.append(finding_json(*finding));
  return value;
}

}  // namespace

std::string nodes_text(const RailMap& map, std::span<const NodeId> nodes,
                       const std::optional<Activity>& activity, TableStyle style) {
  ReasonsByHost reasons = reasons_by_host(map);
  std::string text;
  for (const NodeId id : nodes) {
    const Node& node = map.at(id);
    std::vector<std::vector<TableCell>> rows;
    rows.reserve(node.ports.size());
    for (const RailPort& port : node.ports) {
      rows.push_back(port_row(map, node, port));
    }
    if (style.header) text += (text.empty() ? "" : "\n") + node_heading(map, id, activity);
    text += render_table({"NODE", "RAIL", "HCA", "GPUS", "RATE", "HEALTH", "LEAF", "PORT"},
                         std::move(rows), style);
    if (!style.header) continue;
    for (const Reason* reason : reasons[node.name]) text += reason_line(node, *reason);
    for (const Finding* finding : findings_about(map, node)) {
      text += fmt::format("{}: {}\n", to_string(finding->kind), printable(finding->message));
    }
  }
  return text;
}

Json::Value nodes_json(const RailMap& map, std::span<const NodeId> nodes,
                       const std::optional<Activity>& activity) {
  ReasonsByHost reasons = reasons_by_host(map);
  Json::Value view;
  for (const NodeId id : nodes) {
    Json::Value& entry = view["nodes"].append(node_json(map, map.at(id)));
    add_reasons(reasons[map.at(id).name], entry);
    if (!activity || (*activity)[index_of(id)].state.empty()) continue;
    entry["state"] = (*activity)[index_of(id)].state;
    entry["jobs"] = json_list((*activity)[index_of(id)].jobs);
    if (const std::uint32_t job = (*activity)[index_of(id)].held_by) entry["held_by"] = job;
  }
  return view;
}

namespace {

// Nodes that agree in all of this share a row.
struct JobRow {
  GroupId group{};
  GpuMask gpus = 0;
  RailMask rails = 0;
  Health health = Health::Ok;
  auto operator<=>(const JobRow&) const = default;  // NOLINT(modernize-use-nullptr)
};

JobRow row_of_rank(const RailMap& map, const MappedJob& mapped, std::size_t rank) {
  const Node& node = map.at(mapped.placement.nodes[rank]);
  JobRow row{node.group, mapped.placement.gpus[rank], mapped.rails[rank], node.nvlink};
  for (const RailPort& port : node.ports) {
    if ((row.rails & rail_bit(port.cabled_rail)) != 0)
      row.health = std::max(row.health, health_of(node, port.rail));
  }
  return row;
}

std::string job_heading(const MappedJob& mapped) {
  const SlurmJob& job = mapped.job;
  std::string text =
      printable(fmt::format("Job {} ({}) of {}: {}", job.id, job.name, job.user, job.state));
  if (job.nodes.empty()) return text + ", with no nodes\n";
  return mapped.placement.nodes.empty() ? text + "\n" : text + "\n" + cost_summary(mapped) + "\n\n";
}

}  // namespace

std::string job_text(const RailMap& map, const MappedJob& mapped, TableStyle style) {
  std::map<JobRow, std::vector<NodeId>> members;
  for (std::size_t rank = 0; rank < mapped.placement.nodes.size(); ++rank) {
    members[row_of_rank(map, mapped, rank)].push_back(mapped.placement.nodes[rank]);
  }
  std::vector<std::vector<TableCell>> rows;
  for (auto& [row, nodes] : members) {
    std::ranges::sort(nodes);
    rows.push_back({{map.at(row.group).name},
                    {std::to_string(map.at(row.group).pod)},
                    {std::to_string(nodes.size())},
                    {bit_ranges(row.gpus)},
                    {bit_ranges(row.rails)},
                    {to_string(row.health), tone_of(row.health)},
                    {compress_hostlist(names_of(map, nodes))}});
  }
  if (!mapped.unmapped.empty()) {
    rows.push_back({{},
                    {},
                    {std::to_string(mapped.unmapped.size())},
                    {},
                    {},
                    {"unmapped", Tone::Warning},
                    {compress_hostlist(mapped.unmapped)}});
  }
  std::string heading = style.header ? job_heading(mapped) : "";
  if (rows.empty()) return heading;
  return heading + render_table({"GROUP", "POD", "NODES", "GPUS", "RAILS", "HEALTH", "NODELIST"},
                                std::move(rows), style);
}

Json::Value job_json(const RailMap& map, const MappedJob& mapped) {
  Json::Value view;
  view["job"] = mapped.job.id;
  view["name"] = mapped.job.name;
  view["user"] = mapped.job.user;
  view["state"] = mapped.job.state;
  view["unmapped"] = json_list(mapped.unmapped);
  Json::Value& nodes = view["nodes"] = Json::arrayValue;
  for (std::size_t rank = 0; rank < mapped.placement.nodes.size(); ++rank) {
    const JobRow row = row_of_rank(map, mapped, rank);
    Json::Value& node = nodes.append({});
    node["name"] = map.at(mapped.placement.nodes[rank]).name;
    node["group"] = map.at(row.group).name;
    if (const auto domain = map.at(mapped.placement.nodes[rank]).domain) {
      node["nvlink_domain"] = map.at(*domain).name;
    }
    node["gpus"] = json_bits(row.gpus);
    node["rails"] = json_bits(row.rails);
    node["health"] = to_string(row.health);
  }
  if (!nodes.empty()) add_cost(view, mapped.placement.cost);
  return view;
}

}  // namespace railyard
