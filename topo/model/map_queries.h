// Small questions about a map that its views share.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "topo/model/rail_map.h"

namespace railyard {

/// The port's cable goes to another rail's or another group's leaf.
bool is_miscabled(const RailMap& map, const Node& node, std::size_t rail);

/// The group that a finding without a node or a switch speaks of, as one about a missing leaf does.
std::optional<GroupId> group_of(const RailMap& map, const Finding& finding);

std::vector<std::string> names_of(const RailMap& map, std::span<const NodeId> nodes);

/// Such as "fat-tree, rail-optimized: 32 nodes, 8 rails, 4 groups, 1 pod, 2 tiers".
std::string summary_of(const RailMap& map);

/// Such as "1 pod" and "4 pods".
std::string count_of(std::size_t count, std::string_view noun);

}  // namespace railyard
