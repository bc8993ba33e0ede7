// The questions that are asked of a map. Those about distances are in hops.h.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "topo/model/rail_map.h"

namespace railyard {

// Rails and ports

/// The rails that a node has by design, working or not, and those that any node of a group has.
RailMask rails_of(const Node& node);
RailMask rails_of(const RailMap& map, const Group& group);

/// The node's ports for a rail: one for each plane, or none.
std::span<const RailPort> ports_on(const Node& node, RailId rail);

/// The worst of the rail's planes; but while any plane carries traffic, Slow at worst.
Health health_of(const Node& node, RailId rail);

bool is_healthy(const Node& node);

/// Lowers the port's health to the mark of that kind. False if it was no better already.
bool mark_port(RailPort& port, FindingKind kind);

std::size_t planes_of(const RailMap& map, const Group& group);

/// The leaf that the group's ports of that rail and plane belong on.
std::optional<SwitchId> leaf_of(const RailMap& map, const Group& group, RailId rail,
                                std::size_t plane = 0);

/// The port's cable goes to another rail's or another group's leaf.
bool is_miscabled(const RailMap& map, const Node& node, const RailPort& port);
/// The rails with such a port.
RailMask miscabled_rails(const RailMap& map, const Node& node);

// GPUs

/// Empty for a node without an inventory.
std::optional<std::uint32_t> gpu_count_of(const Node& node);

/// The GPUs that use the port, by the node's inventory.
GpuMask gpus_of(const Node& node, const RailPort& port);

// NVLink domains

/// By DomainId.
std::vector<std::vector<NodeId>> nodes_by_domain(const RailMap& map);

/// Of the domains that any of `nodes` is in, in the order in which they first appear.
std::vector<std::string> domain_names(const RailMap& map, std::span<const NodeId> nodes);

// Fabrics

const Fabric& fabric_of(const RailMap& map, const Node& node);

/// All fabrics as one: the shape of that with the most nodes, the most tiers, the oversubscription
/// of all leaves, and the properties that all have.
Fabric overall_fabric(const RailMap& map);

/// Of the leaves among `switches`; see Fabric::oversubscription.
double oversubscription_of(std::span<const Switch> switches);

// Words

std::vector<std::string> names_of(const RailMap& map, std::span<const NodeId> nodes);

/// Such as "fat-tree, rail-optimized: 32 nodes, 8 rails, 4 groups, 1 pod, 2 tiers".
std::string summary_of(const RailMap& map);

/// Such as "1 pod" and "4 pods".
std::string count_of(std::size_t count, std::string_view noun);

/// Such as " (login1 is among the hosts left out, since ...)", or empty.
std::string why_left_out(const RailMap& map, const std::string& host);

}  // namespace railyard
