#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "topo/base/bits.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/json/json.h"
#include "topo/model/map_queries.h"
#include "topo/model/node_types.h"
#include "topo/model/words.h"
#include "topo/site/show.h"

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

}  // namespace railyard
