#include "plugin/engine/rail_rows.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <map>
#include <set>
#include <string_view>

#include "topo/base/bits.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/model/map_queries.h"

namespace railyard {
namespace {

/// For each switch name, the kinds of the findings that concern the switch and no single node.
using SwitchFaults = std::map<std::string_view, std::set<std::string_view>>;

/// Fabric text cannot pose as another field of the row, or as a range of a host list.
std::string row_word(std::string_view text) {
  std::string word = printable(text);
  const auto special = [](char c) {
    return std::string_view(" =,[]").find(c) != std::string::npos;
  };
  std::replace_if(word.begin(), word.end(), special, '_');
  return word;
}

template <typename Predicate>
std::string nodes_where(const RailMap& map, std::span<const NodeId> nodes, Predicate wanted) {
  std::vector<std::string> names;
  for (const NodeId id : nodes) {
    if (wanted(map.at(id))) names.push_back(row_word(map.at(id).name));
  }
  return compress_hostlist(names);
}

/// Such as " Down=n3 Slow=n[4-5]"; empty where `health` finds all of them sound.
std::string health_lists(const RailMap& map, std::span<const NodeId> nodes, const auto& health) {
  constexpr std::array<std::pair<Health, const char*>, 4> kKeys{{{Health::Down, " Down="},
                                                                 {Health::Dead, " Dead="},
                                                                 {Health::Slow, " Slow="},
                                                                 {Health::Errors, " Errors="}}};
  std::string text;
  for (const auto& key : kKeys) {
    const std::string hosts =
        nodes_where(map, nodes, [&](const Node& node) { return health(node) == key.first; });
    if (!hosts.empty()) text += key.second + hosts;
  }
  return text;
}

std::uint32_t commonest_gbps(const RailMap& map, const Group& group, RailId rail) {
  std::map<std::uint32_t, std::size_t, std::greater<>> links;
  for (const NodeId id : group.nodes) {
    const std::span<const RailPort> ports = ports_on(map.at(id), rail);
    if (ports.empty() || health_of(map.at(id), rail) == Health::Down) continue;
    double rate = 0;
    for (const RailPort& port : ports) rate += port.health == Health::Down ? 0 : gbps(port.rate);
    ++links[static_cast<std::uint32_t>(std::lround(rate))];
  }
  const auto commonest = std::max_element(
      links.begin(), links.end(), [](const auto& a, const auto& b) { return a.second < b.second; });
  return commonest == links.end() ? 0 : commonest->first;
}

/// Such as " Down=n3 Miscabled=n7"; empty for a sound rail.
std::string port_faults(const RailMap& map, const Group& group, RailId rail) {
  std::string text =
      health_lists(map, group.nodes, [&](const Node& node) { return health_of(node, rail); });
  const auto add = [&](const char* key, const auto& wanted) {
    const std::string nodes = nodes_where(map, group.nodes, wanted);
    if (!nodes.empty()) text += key + nodes;
  };
  add(" Miscabled=",
      [&](const Node& node) { return (miscabled_rails(map, node) & rail_bit(rail)) != 0; });
  add(" Stale=", [&](const Node& node) {
    return std::ranges::any_of(ports_on(node, rail), &RailPort::stale);
  });
  return text;
}

std::string leaf_faults(const SwitchFaults& faults, const Switch& leaf) {
  std::string text;
  if (const auto found = faults.find(leaf.name); found != faults.end()) {
    for (const std::string_view kind : found->second) {
      text += (text.empty() ? " Findings=" : ",") + row_word(kind);
    }
  }
  return text;
}

std::string leaf_and_health(const RailMap& map, const Group& group, RailId rail,
                            const SwitchFaults& switch_faults) {
  const auto leaf = leaf_of(map, group, rail);
  std::string faults = port_faults(map, group, rail);
  if (leaf) faults += leaf_faults(switch_faults, map.at(*leaf));
  const bool carries = std::any_of(group.nodes.begin(), group.nodes.end(), [&](NodeId id) {
    return !ports_on(map.at(id), rail).empty() && health_of(map.at(id), rail) < Health::Dead;
  });
  const char* health = faults.empty() ? "ok" : "degraded";
  return (leaf ? row_word(map.at(*leaf).name) : "(none)") +
         " Health=" + (carries ? health : "down") + faults;
}

}  // namespace

std::vector<RailRow> rail_rows(const RailMap& map) {
  SwitchFaults switch_faults;
  for (const Finding& finding : map.findings) {
    if (finding.kind == FindingKind::RecurringFault) continue;
    if (finding.node.empty() && !finding.switch_name.empty()) {
      switch_faults[finding.switch_name].insert(facts_of(finding.kind).name);
    }
  }
  std::vector<RailRow> rows;
  for (const Group& group : map.groups) {
    for_each_bit(rails_of(map, group), [&](std::uint32_t number) {
      const auto rail = static_cast<RailId>(number);
      const auto has_it = [&](const Node& node) { return !ports_on(node, rail).empty(); };
      rows.push_back({.name = row_word(group.name) + "/" + row_word(map.at(rail).name),
                      .link_speed = commonest_gbps(map, group, rail),
                      .nodes = nodes_where(map, group.nodes, has_it),
                      .switches = leaf_and_health(map, group, rail, switch_faults)});
    });
  }
  const std::vector<std::vector<NodeId>> members = nodes_by_domain(map);
  for (std::size_t i = 0; i < members.size(); ++i) {
    const std::string faults = health_lists(map, members[i], std::mem_fn(&Node::nvlink));
    rows.push_back({.name = "nvlink/" + row_word(map.domains[i].name),
                    .nodes = nodes_where(map, members[i], [](const Node&) { return true; }),
                    .switches = row_word(map.domains[i].id) +
                                (faults.empty() ? " Health=ok" : " Health=degraded" + faults)});
  }
  return rows;
}

}  // namespace railyard
