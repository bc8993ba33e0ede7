#include "topo/model/map_queries.h"

#include <algorithm>

#include "topo/base/strings.h"
#include "topo/model/words.h"

namespace railyard {

bool is_miscabled(const RailMap& map, const Node& node, std::size_t rail) {
  const RailPort& port = node.ports[rail];
  const std::optional<SwitchId>& usual = map.at(node.group).leaves[rail];
  return port.leaf && (index_of(port.cabled_rail) != rail || (usual && usual != port.leaf));
}

std::optional<GroupId> group_of(const RailMap& map, const Finding& finding) {
  if (!finding.node.empty() || !finding.switch_name.empty()) return std::nullopt;
  for (const std::string_view word : split(finding.message, " ,;'")) {
    const auto group = std::ranges::find(map.groups, word, &Group::name);
    if (group != map.groups.end()) return static_cast<GroupId>(group - map.groups.begin());
  }
  return std::nullopt;
}

std::vector<std::string> names_of(const RailMap& map, std::span<const NodeId> nodes) {
  std::vector<std::string> names;
  names.reserve(nodes.size());
  for (const NodeId id : nodes) names.push_back(map.at(id).name);
  return names;
}

std::string count_of(std::size_t count, std::string_view noun) {
  return std::to_string(count).append(" ").append(noun).append(count == 1 ? "" : "s");
}

std::string summary_of(const RailMap& map) {
  std::string text = to_string(map.shape);
  if (map.rails.size() > 1)
    text += map.rail_optimized ? ", rail-optimized" : ", not rail-optimized";
  text += ": " + count_of(map.nodes.size(), "node") + ", " + count_of(map.rails.size(), "rail") +
          ", " + count_of(map.groups.size(), "group") + ", " + count_of(map.pods, "pod") + ", " +
          count_of(map.tiers, "tier");
  if (!map.groups.empty() && map.groups.back().island > 0) {
    text += ", " + count_of(map.groups.back().island + 1, "island");
  }
  return text;
}

}  // namespace railyard
