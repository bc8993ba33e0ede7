#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "daemon/railyard/views/show.h"
#include "daemon/railyard/views/show_parts.h"
#include "topo/base/hostlist.h"
#include "topo/model/map_queries.h"
#include "topo/model/words.h"

namespace railyard {
namespace {

// The state of one rail in one group.
struct RailTally {
  /// Ports, in the order of Health.
  std::array<std::uint32_t, kHealthWords.size()> ports{};
  std::uint32_t miscabled = 0;
  bool has_leaf = false;
  bool leaf_has_finding = false;
};

struct GroupLoad {
  std::vector<NodeId> free;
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
};

// A finding that also names a node shows in that node's port.
std::set<std::string_view> switches_with_findings(const RailMap& map) {
  std::set<std::string_view> names;
  for (const Finding& finding : map.findings) {
    if (finding.node.empty()) names.insert(finding.switch_name);
  }
  return names;
}

RailTally tally_rail(const RailMap& map, const Group& group, std::size_t rail,
                     const std::set<std::string_view>& faulty_switches) {
  const std::optional<SwitchId> leaf = group.leaves[rail];
  RailTally tally{.has_leaf = leaf.has_value(),
                  .leaf_has_finding = leaf && faulty_switches.contains(map.at(*leaf).name)};
  for (const NodeId id : group.nodes) {
    ++tally.ports[index_of(map.at(id).ports[rail].health)];
    if (is_miscabled(map, map.at(id), rail)) ++tally.miscabled;
  }
  return tally;
}

// Such as "2d1s": two ports are down and one is slow.
Cell rail_cell(const RailTally& tally) {
  if (!tally.has_leaf) return {"?", Tone::Bad};
  Cell cell{"", Tone::Warning};
  for (std::size_t health = tally.ports.size() - 1; health > 0; --health) {
    if (tally.ports[health] == 0) continue;
    if (cell.text.empty()) cell.tone = tone_of(static_cast<Health>(health));
    cell.text += std::to_string(tally.ports[health]) + kHealthLetters[health];
  }
  if (tally.miscabled > 0) cell.text += std::to_string(tally.miscabled) + 'c';
  if (tally.leaf_has_finding) cell.text += '!';
  return cell.text.empty() ? Cell{".", Tone::Good} : cell;
}

GroupLoad load_of(const Group& group, const Activity& activity) {
  GroupLoad load;
  std::set<std::uint32_t> jobs;
  for (const NodeId id : group.nodes) {
    const NodeActivity& node = activity[index_of(id)];
    if (node.idle) load.free.push_back(id);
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
  if (!map.findings.empty()) {
    notes += count_of(map.findings.size(), "finding") + ": see 'railyard check'\n";
  }
  return notes;
}

std::string overview_summary(const RailMap& map) {
  std::string summary = summary_of(map);
  if (map.oversubscription > 0) summary += fmt::format("; uplinks {:.3g}:1", map.oversubscription);
  return summary + (map.sharp ? "; SHARP\n\n" : "\n\n");
}

Json::Value rail_json(const RailMap& map, const Group& group, std::size_t rail,
                      const RailTally& tally) {
  Json::Value value;
  value["rail"] = map.rails[rail].name;
  const std::optional<SwitchId> leaf = group.leaves[rail];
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
  std::vector<std::vector<Cell>> rows;
  std::string marks;
  for (const Group& group : map.groups) {
    std::vector<Cell>& row = rows.emplace_back();
    row = {{group.name}, {std::to_string(group.pod)}, {std::to_string(group.nodes.size())}};
    for (std::size_t rail = 0; rail < map.rails.size(); ++rail) {
      row.push_back(rail_cell(tally_rail(map, group, rail, faulty_switches)));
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
  return style.header ? overview_summary(map) + table + overview_notes(map, marks) : table;
}

Json::Value overview_json(const RailMap& map, const std::optional<Activity>& activity) {
  Json::Value view;
  view["shape"] = to_string(map.shape);
  view["rail_optimized"] = map.rail_optimized;
  view["rails"] = Json::UInt64{map.rails.size()};
  view["tiers"] = map.tiers;
  view["pods"] = map.pods;
  view["islands"] = map.groups.back().island + 1;
  view["oversubscription"] = map.oversubscription;
  view["sharp"] = map.sharp;
  view["scanned_at"] = Json::Int64{map.scanned_at};
  for (const Group& group : map.groups) {
    Json::Value& entry = view["groups"].append({});
    entry["name"] = group.name;
    entry["pod"] = group.pod;
    entry["island"] = group.island;
    entry["nodes"] = json_list(names_of(map, group.nodes));
    for (std::size_t rail = 0; rail < map.rails.size(); ++rail) {
      entry["rails"].append(rail_json(map, group, rail, tally_rail(map, group, rail, {})));
    }
    if (!activity) continue;
    const GroupLoad load = load_of(group, *activity);
    entry["free"] = json_list(names_of(map, load.free));
    entry["jobs"] = json_list(load.jobs);
  }
  return view;
}

}  // namespace railyard
