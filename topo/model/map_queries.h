// The questions asked of a map: hops, names, rails, health and kinds of node.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "topo/model/rail_map.h"

namespace railyard {

// How far apart a map's groups and switches are, and which can reach each other.

inline constexpr std::uint8_t kNoPath = 255;

/// Between two groups of a hierarchical fabric.
inline constexpr std::uint32_t kHopsInPod = 1;
inline constexpr std::uint32_t kHopsBetweenPods = 3;

/// The hops from one node to `nodes` others of a hierarchical fabric, of which so many are in its
/// pod, and of those so many in its group.
constexpr std::int64_t hops_to(std::int64_t nodes, std::int64_t in_pod, std::int64_t in_group) {
  return kHopsBetweenPods * (nodes - in_pod) + kHopsInPod * (in_pod - in_group);
}

/// The switches of a map and the trunks between them. It does not refer to the map afterwards.
class SwitchGraph {
 public:
  explicit SwitchGraph(const RailMap& map);

  /// For each SwitchId, the switches that lie between it and `from` on a shortest path, or kNoPath.
  /// That is 1 through a spine and 3 through the core. Two leaves cabled to each other count as 1,
  /// so that only `from` itself is at 0. Takes time linear in the number of trunks.
  std::vector<std::uint8_t> hops_from(SwitchId from) const;

  /// For each SwitchId, a number that it shares with just those that it can reach.
  std::vector<std::uint32_t> subnets() const;

 private:
  /// The neighbors of switch s are neighbors_[starts_[s]] up to neighbors_[starts_[s + 1]].
  std::vector<std::uint32_t> starts_;
  std::vector<std::uint32_t> neighbors_;
};

// Finds nodes by host name.

/// Lower case, without the domain: "GPU1.example.org" gives "gpu1". An IPv4 address stays whole.
std::string short_host_name(std::string_view name);

/// It owns its copies of the names.
class NodeIndex {
 public:
  explicit NodeIndex(const RailMap& map);
  /// The NodeId of a name is its position in `names`.
  explicit NodeIndex(std::span<const std::string> names);

  /// The node of exactly this name; else the only one that differs from it just in case, or in
  /// that one of the two names has a domain.
  std::optional<NodeId> find(std::string_view name) const;

 private:
  void add(const std::string& name, NodeId id);

  std::unordered_map<std::string, NodeId> exact_;
  /// In these two, a key that several nodes share has no value.
  std::unordered_map<std::string, std::optional<NodeId>> by_lower_case_;
  std::unordered_map<std::string, std::optional<NodeId>> without_domain_;
};

// The stable words for a map's enumerations, as JSON, metrics and tables show them.

/// Each is in the order of its enumeration.
inline constexpr std::array<std::string_view, 5> kShapeWords{"fat-tree", "rail-only", "dragonfly+",
                                                             "torus", "irregular"};
inline constexpr std::array<std::string_view, 5> kHealthWords{"ok", "errors", "slow", "dead",
                                                              "down"};
inline constexpr std::array<std::string_view, 4> kIdentityWords{"inventory", "name-file",
                                                                "description", "guid"};

inline constexpr std::array<std::string_view, 3> kSeverityWords{"note", "fault", "critical"};

inline std::string to_string(FindingSeverity severity) {
  return std::string(kSeverityWords.at(index_of(severity)));
}
inline std::string to_string(Shape shape) { return std::string(kShapeWords.at(index_of(shape))); }

inline std::string to_string(Health health) {
  return std::string(kHealthWords.at(index_of(health)));
}

inline std::string to_string(Identity identity) {
  return std::string(kIdentityWords.at(index_of(identity)));
}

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

/// Whether it was made from a topology file or a table of links.
bool is_listed(const RailMap& map);

/// Of the leaves among `switches`; see Fabric::oversubscription.
double oversubscription_of(std::span<const Switch> switches);

// Words

std::vector<std::string> names_of(const RailMap& map, std::span<const NodeId> nodes);

/// Such as "fat-tree, rail-optimized: 32 nodes, 8 rails, 4 groups, 1 pod, 2 tiers".
std::string summary_of(const RailMap& map);

/// Such as "leaf-1 port 7", for a port that has a leaf.
std::string leaf_port_of(const RailMap& map, const RailPort& port);

/// Such as "1 pod" and "4 pods".
std::string count_of(std::size_t count, std::string_view noun);

/// Such as " (login1 is among the hosts left out, since ...)", or empty.
std::string why_left_out(const RailMap& map, const std::string& host);

// The kinds of node in a map.

/// Nodes with the same numbers of GPUs and of rails.
struct NodeType {
  /// Such as "8gpu-8rail", "0gpu-1rail", or "8rail" where no inventory gives the GPUs.
  std::string name;
  /// Empty where no inventory gives them.
  std::optional<std::uint32_t> gpus;
  std::uint32_t rails = 0;
  std::vector<NodeId> nodes;
};

/// Every node is in one. Those with the most rails come first, then those with the most GPUs. A
/// node without an inventory counts with the commonest type that has as many rails.
std::vector<NodeType> node_types_of(const RailMap& map);

// A NIC may spread one RDMA port over its planes, or show a port for each. Jobs and the probe must
// use each such port, and pair it only with those of its plane.

/// The first plane of a rail has one, and so has any other that is a port apart from that.
bool has_own_rdma_port(const Node& node, const RailPort& port);

/// Its rail's name, but such as "rail0.1" for a further plane with its own port.
std::string plane_name(const RailMap& map, const Node& node, const RailPort& port);

// What can be trusted of a map: its promises, and what is left once it is old.

// The promises of rail_map.h, checked.

/// One printable line about the first id, size, name or order that is wrong; empty for a sound map.
/// Takes time linear in the map's size.
std::optional<std::string> find_map_fault(const RailMap& map);

/// Letters, digits, '.', '_' and '-' only, so that it means itself in any of Slurm's files.
bool is_plain_name(std::string_view name);

// What is left of a map that is too old to be believed.

/// Takes every fault that a repair may have mended since to be gone: sick and missing links, sick
/// NVLink, and lost uplinks. The groups, the cabling and the list of findings stay.
void forget_faults(RailMap& map);

}  // namespace railyard
