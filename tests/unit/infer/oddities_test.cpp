// What real fabrics have that is no fault, or is another fault than it seems.

#include <fmt/core.h>

#include "tests/unit/infer/fabrics.h"
#include "topo/model/map_queries.h"

namespace railyard::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

std::vector<std::vector<Guid>> port_guids(const RailMap& map) {
  std::vector<std::vector<Guid>> guids;
  for (const Node& node : map.nodes) {
    guids.emplace_back();
    for (const RailPort& port : node.ports) guids.back().push_back(port.guid);
  }
  return guids;
}

struct Oddity {
  FaultKind kind;
  /// Empty for none.
  std::string finding;
};

TEST(Oddities, EachLeavesEveryNodeOnItsRailsAndGivesAtMostItsOwnFinding) {
  const Oddity oddities[] = {{FaultKind::ExtraPort, "extra_port"},
                             {FaultKind::DeadEnd, "dead_end_subnet"},
                             {FaultKind::Renamed, ""},
                             {FaultKind::ReversedGpus, "odd_pairing"}};
  std::mt19937 random(31);
  for (int round = 0; round < 64 && !HasFailure(); ++round) {
    const Oddity& oddity = oddities[round % 4];
    FabricSpec spec = random_spec(round % 8 < 4 ? Layout::FatTree : Layout::RailOnly, random);
    spec.rails = std::max(spec.rails, 2U);
    const bool inventories = oddity.kind == FaultKind::ReversedGpus || round % 16 < 8;
    const GeneratedFabric sound = generate(spec);
    const std::string node = sound.inventories[random() % sound.inventories.size()].node;
    spec.faults = {{oddity.kind, node, between(random, 0, spec.rails - 1)}};
    SCOPED_TRACE(describe(spec) + ", round " + std::to_string(round));
    const GeneratedFabric truth = generate(spec);
    InferInput input;
    if (inventories) input.inventories = truth.inventories;
    const RailMap map = checked_map(truth.fabric, input);
    EXPECT_EQ(port_guids(map), port_guids(checked_map(sound.fabric)));
    if (oddity.finding.empty()) {
      EXPECT_THAT(brief_findings(map), IsEmpty());
    } else {
      EXPECT_THAT(brief_findings(map),
                  ElementsAre(::testing::StartsWith(oddity.finding + " " + node)));
    }
  }
}

TEST(Oddities, AnOddNameIsNoCrossingAndHidesNone) {
  for (const char* name : {"n1 mlx5_12", "n1 mlx5_bond_0", "n1 ibp3s0"}) {
    FabricSpec spec{.groups = 1, .nodes_per_group = 3, .rails = 4};
    Cabling fabric = generate(spec).fabric;
    device_called(fabric, "n1 mlx5_0").description = name;
    EXPECT_THAT(brief_findings(checked_map(fabric)), IsEmpty()) << name;
    spec.faults = {{FaultKind::Swap, "n1", 2}};
    fabric = generate(spec).fabric;
    device_called(fabric, "n1 mlx5_0").description = name;
    const RailMap map = checked_map(fabric);
    ASSERT_THAT(brief_findings(map), ElementsAre("crossed_rails n1 mlx5_2")) << name;
    EXPECT_THAT(map.findings[0].message, ::testing::Not(HasSubstr("mlx5_1 "))) << name;
  }
}

TEST(Oddities, CablesThatFollowTheGpusAreNotCrossed) {
  const GeneratedFabric truth =
      generate({.groups = 1,
                .rails = 2,
                .gpus = 2,
                .faults = {{FaultKind::Swap, "n2", 0}, {FaultKind::ReversedGpus, "n2"}}});
  const RailMap map = checked_map(truth.fabric, {.inventories = truth.inventories});
  EXPECT_THAT(brief_findings(map), IsEmpty());
  EXPECT_EQ(node_named(map, "n2").ports[0].hca, "mlx5_1");
}

TEST(Oddities, FarGpusAreAFaultOnlyWherePeersHaveNone) {
  GeneratedFabric truth = generate({.groups = 1, .nodes_per_group = 4, .rails = 2, .gpus = 4});
  const auto findings = [&] {
    return brief_findings(checked_map(truth.fabric, {.inventories = truth.inventories}));
  };
  truth.inventories[0].gpus[3].distances = {PciDistance::SYS, PciDistance::SYS};
  EXPECT_THAT(findings(), ElementsAre("gpu_far_from_hca n1"));
  for (Inventory& inventory : truth.inventories) inventory.gpus = truth.inventories[0].gpus;
  EXPECT_THAT(findings(), IsEmpty());
  for (Inventory& inventory : truth.inventories) {
    for (Gpu& gpu : inventory.gpus) gpu.distances = {PciDistance::SYS, PciDistance::SYS};
  }
  EXPECT_THAT(findings(), ElementsAre("gpu_far_from_hca"));
}

TEST(Oddities, SpareLeavesChangeNothingAndHideNoLostUplink) {
  std::mt19937 random(32);
  for (int round = 0; round < 30 && !HasFailure(); ++round) {
    constexpr Layout kLayouts[] = {Layout::FatTree, Layout::RailOnly, Layout::SharedLeaf};
    FabricSpec spec = random_spec(kLayouts[round % 3], random);
    spec.islands = 1;
    spec.management_hosts = 0;
    const RailMap sound = checked_map(generate(spec).fabric);
    spec.spare_leaves = between(random, 1, 2);
    SCOPED_TRACE(describe(spec) + ", round " + std::to_string(round));
    Cabling fabric = generate(spec).fabric;
    const RailMap map = checked_map(fabric);
    EXPECT_THAT(brief_findings(map), IsEmpty());
    EXPECT_EQ(map.fabrics, sound.fabrics);
    EXPECT_EQ(map.switches.size(), sound.switches.size());
    if (spec.pods == 1) continue;
    const std::string core = sound.switches.back().name;
    disconnect(fabric, core, 1);
    EXPECT_THAT(brief_findings(checked_map(fabric)), ElementsAre("lost_uplinks"));
  }
}

TEST(Oddities, EachLostUplinkIsGivenByBothOfItsEnds) {
  std::mt19937 random(11);
  for (int round = 0; round < 20; ++round) {
    Cabling fabric =
        generate({.groups = between(random, 4, 6), .nodes_per_group = 8, .rails = 2}).fabric;
    // The order of the spines' GUIDs must not matter.
    for (Device& device : fabric.devices) {
      if (device.description.starts_with("spine")) device.guid = Guid{random() + (1ULL << 40)};
    }
    const Device leaf = device_called(fabric, "leaf-g2-r1");
    std::vector<LostCable> pulled;
    for (const Port& port : leaf.ports) {
      const Device& peer = fabric.devices[port.peer];
      if (peer.kind != DeviceKind::Switch || pulled.size() == 3 || random() % 2 == 0) continue;
      pulled.push_back({port.number, peer.description, port.peer_port});
      disconnect(fabric, leaf.description, port.number);
    }
    if (pulled.empty()) continue;
    const RailMap map = checked_map(fabric);
    ASSERT_THAT(brief_findings(map), ElementsAre("lost_uplinks"));
    EXPECT_EQ(map.findings[0].cables, pulled) << map.findings[0].message;
    for (const LostCable& cable : pulled) {
      EXPECT_THAT(
          map.findings[0].message,
          HasSubstr("port " + std::to_string(cable.port.value_or(0)) + " to " + cable.peer));
    }
  }
}

TEST(Oddities, ASpareLeafIsToldWithoutNamesToo) {
  Cabling fabric =
      generate({.pods = 3, .groups = 2, .nodes_per_group = 8, .rails = 1, .spare_leaves = 1})
          .fabric;
  for (Device& device : fabric.devices) {
    if (device.kind == DeviceKind::Switch) device.description = "Quantum Mellanox Technologies";
  }
  EXPECT_THAT(brief_findings(checked_map(fabric)), IsEmpty());
}

TEST(Oddities, DirectorsThatADirectorJoinsAreAFatTreeWhoseLostCablesShow) {
  const GeneratedFabric truth = generate({.layout = Layout::TwoLevelDirectors,
                                          .pods = 3,
                                          .groups = 2,
                                          .nodes_per_group = 2,
                                          .rails = 2});
  const RailMap map = checked_map(truth.fabric);
  EXPECT_THAT(brief_findings(map), IsEmpty());
  EXPECT_EQ(map.fabrics[0].shape, Shape::FatTree);
  EXPECT_EQ(node_sets(map, Level::Pod), node_sets(truth, Level::Pod));
  Cabling broken = truth.fabric;
  disconnect(broken, "core-line-1", 1);
  const RailMap after = checked_map(broken);
  ASSERT_THAT(brief_findings(after), ElementsAre("lost_uplinks"));
  EXPECT_THAT(after.findings[0].message, HasSubstr("has 7 of 8 uplinks"));
}

}  // namespace
}  // namespace railyard::testing
