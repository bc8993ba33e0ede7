#include "plugin/engine/rail_rows.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>
#include <string_view>

#include "topo/base/hostlist.h"
#include "topo/base/strings.h"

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
std::string nodes_where(const RailMap& map, const Group& group, Predicate wanted) {
  std::vector<std::string> names;
  for (const NodeId id : group.nodes) {
    if (wanted(map.at(id))) names.push_back(row_word(map.at(id).name));
  }
  return compress_hostlist(names);
}

std::uint32_t commonest_gbps(const RailMap& map, const Group& group, std::size_t rail) {
  std::map<std::uint32_t, std::size_t, std::greater<>> links;
  for (const NodeId id : group.nodes) {
    const RailPort& port = map.at(id).ports[rail];
    if (port.health == Health::Down) continue;
    ++links[static_cast<std::uint32_t>(std::lround(gbps(port.rate)))];
  }
  const auto commonest = std::max_element(
      links.begin(), links.end(), [](const auto& a, const auto& b) { return a.second < b.second; });
  return commonest == links.end() ? 0 : commonest->first;
}

/// Such as " Down=n3 Miscabled=n7"; empty for a sound rail.
std::string port_faults(const RailMap& map, const Group& group, std::size_t rail) {
  constexpr std::array<std::pair<Health, const char*>, 4> kKeys{{{Health::Down, " Down="},
                                                                 {Health::Dead, " Dead="},
                                                                 {Health::Slow, " Slow="},
                                                                 {Health::Errors, " Errors="}}};
  std::string text;
  const auto add = [&](const char* key, const auto& wanted) {
    const std::string nodes = nodes_where(map, group, wanted);
    if (!nodes.empty()) text += key + nodes;
  };
  for (const auto& key : kKeys) {
    add(key.second, [&](const Node& node) { return node.ports[rail].health == key.first; });
  }
  add(" Miscabled=", [&](const Node& node) {
    const RailPort& port = node.ports[rail];
    return port.health != Health::Down && port.leaf && port.leaf != group.leaves[rail];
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

std::string leaf_and_health(const RailMap& map, const Group& group, std::size_t rail,
                            const SwitchFaults& switch_faults) {
  const auto leaf = group.leaves[rail];
  std::string faults = port_faults(map, group, rail);
  if (leaf) faults += leaf_faults(switch_faults, map.at(*leaf));
  const bool carries = std::any_of(group.nodes.begin(), group.nodes.end(), [&](NodeId id) {
    return map.at(id).ports[rail].health < Health::Dead;
  });
  const char* health = faults.empty() ? "ok" : "degraded";
  return (leaf ? row_word(map.at(*leaf).name) : "(none)") +
         " Health=" + (carries ? health : "down") + faults;
}

}  // namespace

std::vector<RailRow> rail_rows(const RailMap& map) {
  SwitchFaults switch_faults;
  for (const Finding& finding : map.findings) {
    if (finding.node.empty() && !finding.switch_name.empty()) {
      switch_faults[finding.switch_name].insert(finding.kind);
    }
  }
  std::vector<RailRow> rows;
  for (const Group& group : map.groups) {
    const std::string nodes = nodes_where(map, group, [](const Node&) { return true; });
    for (std::size_t rail = 0; rail < map.rails.size(); ++rail) {
      rows.push_back({.name = row_word(group.name) + "/" + row_word(map.rails[rail].name),
                      .link_speed = commonest_gbps(map, group, rail),
                      .nodes = nodes,
                      .switches = leaf_and_health(map, group, rail, switch_faults)});
    }
  }
  return rows;
}

}  // namespace railyard
