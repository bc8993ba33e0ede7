// The result of inference, and the content of map.json.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "topo/model/finding.h"
#include "topo/model/ids.h"

namespace railyard {

enum class Shape : std::uint8_t { FatTree, RailOnly, DragonflyPlus, Torus, Irregular };

/// Where a node's name came from, most trusted first. Where nothing names the hosts, each adapter
/// stands for one and is called H-GUID.
enum class Identity : std::uint8_t { Inventory, NameFile, Description, Guid };

struct Switch {
  Guid guid{};
  /// Unique in the map, and untrusted text.
  std::string name;
  /// 1 for a leaf.
  std::uint8_t tier = 0;
  double uplink_gbps = 0;
  double downlink_gbps = 0;
  bool ethernet = false;
  /// By rising number; see port_word.
  std::vector<PortName> port_names;
  /// Shared by the switches of subnets that routers join, counted from 1. Otherwise 0.
  std::uint32_t routed_network = 0;
  bool operator==(const Switch&) const = default;
};

/// All the cables between two switches.
struct Trunk {
  SwitchId a{};
  SwitchId b{};
  std::uint16_t cables = 0;
  bool operator==(const Trunk&) const = default;
};

/// An HCA port that a node has, or should have. A rail with several planes has one for each.
struct RailPort {
  /// The node's own device name where it is known, else the description's, else empty.
  std::string hca;
  std::uint16_t hca_port = 1;
  Guid guid{};
  /// Where the cable really goes. Empty when it has never been seen.
  std::optional<SwitchId> leaf;
  std::uint16_t leaf_port = 0;
  /// The rail that this leaf serves. It differs from `rail` when cables are crossed.
  RailId cabled_rail{};
  LinkRate rate;
  Health health = Health::Ok;
  /// The rail that the port is meant for.
  RailId rail{};
  std::uint8_t plane = 0;
  /// The last scan could not see its subnet or hear its neighbor, so this is the last known state.
  bool stale = false;
  /// GPUs that have this port besides the one in Node::gpu_ports.
  GpuMask extra_gpus = 0;
  bool operator==(const RailPort&) const = default;
};

struct Node {
  std::string name;
  GroupId group{};
  Identity identity = Identity::Description;
  /// By rising rail, then plane. A rail that its type lacks by design has none.
  std::vector<RailPort> ports;
  /// For each of Slurm's GPU indices, the rail of the port that is nearest to that GPU.
  /// Empty without an inventory.
  std::vector<std::optional<RailId>> gpu_ports;
  std::optional<DomainId> domain;
  /// Of its GPUs' links to the NVLink switches.
  Health nvlink = Health::Ok;
  bool operator==(const Node&) const = default;
};

/// Nodes that share their leaves.
struct Group {
  /// Safe in topology.conf, and stable across scans.
  std::string name;
  std::uint32_t pod = 0;
  /// A position in RailMap::fabrics. No path joins two fabrics, so no job may span them.
  std::uint32_t island = 0;
  std::vector<NodeId> nodes;
  /// For each plane in turn, an entry for each of the map's rails; see leaf_of. Empty where the
  /// leaf is missing, or no node of the group has that rail. Rails may share a leaf.
  std::vector<std::optional<SwitchId>> leaves;
  bool operator==(const Group&) const = default;
};

/// Nodes whose GPUs share an NVLink fabric, such as an NVL72 rack. It need not nest in a group.
struct NvlinkDomain {
  /// Safe in topology.conf, and stable across scans.
  std::string name;
  /// As the GPUs report it; see NvlinkReport::domain.
  std::string id;
  bool operator==(const NvlinkDomain&) const = default;
};

struct Rail {
  std::string name;
  bool operator==(const Rail&) const = default;
};

/// One network: the subnets that compute nodes join.
struct Fabric {
  Shape shape = Shape::FatTree;
  /// There are several rails, and each has its own leaves.
  bool rail_optimized = false;
  /// A path leads from one rail to another.
  bool rails_joined = true;
  /// Hops between groups are 1 inside a pod and 3 between pods, on every rail. Otherwise they must
  /// be measured on the trunks.
  bool hierarchical = true;
  bool sharp = false;
  /// The leaves' node bandwidth over their uplink bandwidth; 0 without uplinks.
  double oversubscription = 0;
  std::uint32_t tiers = 0;
  bool ethernet = false;
  /// Otherwise switches that no table describes are assumed to join its leaves.
  bool spines_known = true;
  Routing routing = Routing::Unknown;
  /// Without a scan, the uplinks' rates are unknown, and health comes from the inventories.
  Source source = Source::Scan;

  bool operator==(const Fabric&) const = default;
};

/// Hosts that are cabled to a switch, but are not nodes of the map.
struct LeftOut {
  /// For people, such as "they have no compute port".
  std::string reason;
  /// A host list.
  std::string hosts;

  bool operator==(const LeftOut&) const = default;
};

/// Why these hosts are nodes of the map or, with `hca`, why that port of theirs is not a rail.
struct Reason {
  /// For people, such as "Slurm lists it".
  std::string reason;
  /// A host list.
  std::string hosts;
  std::string hca;

  bool operator==(const Reason&) const = default;
};

/// Groups are ordered by fabric, then pod; nodes by group, then by name in natural order.
/// map_queries.h answers the questions that are asked of it.
struct RailMap {
  /// Seconds since the epoch.
  std::int64_t scanned_at = 0;
  std::vector<Fabric> fabrics{Fabric{}};
  /// Over all fabrics.
  std::uint32_t pods = 0;
  /// As many as the fabric with the most has. Each fabric numbers its own from 0.
  std::vector<Rail> rails;
  std::vector<Group> groups;
  std::vector<Node> nodes;
  std::vector<Switch> switches;
  std::vector<Trunk> trunks;
  std::vector<Finding> findings;
  std::vector<LeftOut> left_out;
  /// In the order of their first nodes. None is empty.
  std::vector<NvlinkDomain> domains;
  std::vector<Reason> reasons;

  const Node& at(NodeId id) const { return nodes[index_of(id)]; }
  const Group& at(GroupId id) const { return groups[index_of(id)]; }
  const Switch& at(SwitchId id) const { return switches[index_of(id)]; }
  const NvlinkDomain& at(DomainId id) const { return domains[index_of(id)]; }
  const Rail& at(RailId id) const { return rails[index_of(id)]; }
  bool operator==(const RailMap&) const = default;
};

}  // namespace railyard
