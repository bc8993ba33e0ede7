// Synthetic fabrics whose true structure is known, for tests, benchmarks and the demo.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "topo/model/cabling.h"
#include "topo/model/inventory.h"
#include "topo/source/lldp/table.h"

namespace railyard {

enum class Layout : std::uint8_t {
  /// A leaf for each group and rail. One pod has spines that all rails share (2 tiers). Several
  /// pods have spines for each rail, joined by a core (3 tiers).
  FatTree,
  /// As FatTree, but no switch joins two rails, so that each rail is a subnet of its own.
  RailOnly,
  /// A fat tree that is not rail-optimized: all of a group's HCAs are on one leaf.
  SharedLeaf,
  /// As SharedLeaf, under two director chassis of line and spine chips.
  Director,
  /// A leaf for each group. Each pod's spines are cabled straight to those of all other pods.
  DragonflyPlus,
  /// A switch for each group, in a 3D torus of `groups` x `groups` x `pods`.
  Torus,
  /// A switch for each group, in a random tree with a few more cables.
  Irregular,
  /// Each pod's leaves hang on a director of its own, and a core director joins those.
  TwoLevelDirectors,
};

/// What adapters call themselves.
enum class Descriptions : std::uint8_t {
  /// "n1 mlx5_0"
  Device,
  /// "n1 HCA-1"
  Numbered,
  /// The vendor's default, with no host name.
  Vendor,
};

enum class FaultKind : std::uint8_t {
  /// The node's link on `rail` runs at 1x.
  Slow,
  /// The node's HCA on `rail` has no cable.
  Dead,
  /// The node's link on `rail` is in state Init.
  Inactive,
  /// The node's cables for `rail` and the next rail have changed places.
  Swap,
  /// The node's cable for `rail` goes to that rail's leaf in the next group.
  Stray,
  /// The node's HCA on `rail` has the vendor's default description.
  Unnamed,
  /// The leaf that the node has on `rail` is gone.
  MissingLeaf,
  /// That leaf has lost one uplink.
  LostUplink,
  /// One uplink of that leaf runs at 1x.
  SlowUplink,
  /// The node has a further, slower port on that leaf, next to its HCA for `rail`.
  ExtraPort,
  /// The node has a further port, on a switch that leads nowhere.
  DeadEnd,
  /// The node's HCA on `rail` has a name of another kind than all others.
  Renamed,
  /// The node's GPUs are in reverse order, so that the first is on the last rail.
  ReversedGpus,
  /// The node's GPUs report degraded NVLink bandwidth.
  DegradedNvlink,
};

struct Fault {
  FaultKind kind = FaultKind::Slow;
  std::string node;
  std::uint32_t rail = 0;
};

/// Nodes of another kind than the spec's own.
struct NodeTypeSpec {
  /// They are called name1, name2, ...
  std::string name;
  std::uint32_t nodes = 0;
  /// No more than the spec's. They are on every (spec.rails / rails)th of its rails.
  std::uint32_t rails = 1;
  std::uint32_t gpus = 0;
  /// They are dealt out among the spec's groups. Otherwise they fill groups of their own in the
  /// first pod, each as large as the spec's.
  bool share_leaves = false;
};

/// Hosts are n1, n2, ...; the HCA of rail r is mlx5_r.
struct FabricSpec {
  Layout layout = Layout::FatTree;
  /// Copies of the whole layout, with no cable between them.
  std::uint32_t islands = 1;
  std::uint32_t pods = 1;
  /// In each pod.
  std::uint32_t groups = 4;
  std::uint32_t nodes_per_group = 8;
  std::uint32_t rails = 8;
  /// GPU g of a node is nearest to the HCA of rail g * rails / gpus.
  std::uint32_t gpus = 8;
  /// Further HCAs in each node, far from every GPU and cabled to a storage fabric of their own.
  std::uint32_t storage_hcas = 0;
  /// Hosts mgmt1, mgmt2, ... with one HCA each, on the top tier. They have no inventory.
  std::uint32_t management_hosts = 0;
  /// An Aggregation Node on every switch.
  bool sharp = false;
  /// Host names are dealt out at random, and so do not follow the cabling.
  bool shuffle_names = false;
  Descriptions descriptions = Descriptions::Device;
  Speed speed = Speed::HDR;
  std::uint32_t seed = 1;
  std::vector<Fault> faults;
  /// All on the first island.
  std::vector<NodeTypeSpec> types;
  /// Each port has a cable into each of so many copies of the switches.
  std::uint32_t planes = 1;
  /// Leaves with no node, each cabled to all but one of the first rail's spines in all pods.
  std::uint32_t spare_leaves = 0;
  /// So many nodes that follow one another in the cabling share an NVLink domain; 0 for none.
  std::uint32_t domain_size = 0;
  /// The planes of a switch are chips that management links join in a ring, as on XDR.
  bool chip_links = false;
};

struct ExpectedGroup {
  std::uint32_t island = 0;
  /// Counted over all islands. Torus and Irregular have no true pods.
  std::uint32_t pod = 0;
  /// In natural order.
  std::vector<std::string> nodes;
};

struct GeneratedFabric {
  Cabling fabric;
  /// One for each node, in the order n1, n2, ..., and then those of the other types.
  std::vector<Inventory> inventories;
  std::vector<ExpectedGroup> groups;
};

/// The same spec always gives the same result. Throws InputError for a size beyond the limits, or
/// a fault on a node or rail that does not exist.
GeneratedFabric generate(const FabricSpec& spec);

// A generated fabric as it would be on Ethernet: ethernet.cpp

struct EthernetSpec {
  /// Each switch sends another chassis id on each port, as NX-OS does.
  bool chassis_per_port = false;
  /// The storage HCAs and their switches stay on InfiniBand.
  bool infiniband_storage = false;
};

struct GeneratedEthernet {
  /// What lldpd would print on each host, and on each switch.
  std::vector<LldpTable> host_tables;
  std::vector<LldpTable> switch_tables;
  /// With RoCE ports and their neighbors.
  std::vector<Inventory> inventories;
  /// What stays on InfiniBand.
  Cabling storage;
};

/// The interface of a node's HCA N is ensNf0np0, counting from 1. Planes become a bond, with
/// ensNf1np1 as its second member. A switch's port N is swpN. A link that is not Active is up, but
/// no LLDP passes. Throws InputError if the adapters do not name their hosts.
GeneratedEthernet to_ethernet(const GeneratedFabric& generated, EthernetSpec spec = {});

}  // namespace railyard
