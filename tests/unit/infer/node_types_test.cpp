// Nodes of several types, several fabrics, and planes, against the generator's ground truth.

#include "topo/model/map_queries.h"

#include <fmt/core.h>

#include "tests/unit/infer/fabrics.h"
#include "topo/base/bits.h"
#include "topo/base/hostlist.h"

namespace railyard::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

FabricSpec random_mixed_spec(std::mt19937& random) {
  constexpr Layout kLayouts[] = {Layout::FatTree,          Layout::FatTree,  Layout::RailOnly,
                                 Layout::SharedLeaf,       Layout::Director, Layout::DragonflyPlus,
                                 Layout::TwoLevelDirectors};
  FabricSpec spec = random_spec(kLayouts[between(random, 0, std::size(kLayouts) - 1)], random);
  spec.rails = 4 * between(random, 1, 2);
  spec.gpus = spec.rails;
  spec.storage_hcas = 0;
  std::string name = "a";
  for (std::uint32_t rails = spec.rails / 2; rails > 0; rails /= 2, ++name[0]) {
    if (between(random, 0, 2) == 0) continue;
    const bool share = between(random, 0, 1) == 0;
    // Sometimes they outnumber the widest nodes.
    const std::uint32_t nodes = spec.nodes_per_group * between(random, 1, 8);
    spec.types.push_back(
        {name, nodes, rails, rails == 1 ? 0 : rails * between(random, 1, 2), share});
  }
  return spec;
}

void expect_own_ports(const RailMap& map, const GeneratedFabric& truth) {
  for (const Inventory& inventory : truth.inventories) {
    std::set<std::string> wanted;
    std::set<std::string> got;
    for (const Hca& hca : inventory.hcas) wanted.insert(to_string(hca.ports.front().guid));
    for (const RailPort& port : node_named(map, inventory.node).ports)
      got.insert(to_string(port.guid));
    EXPECT_EQ(got, wanted) << inventory.node;
  }
}

TEST(NodeTypes, EveryNodeIsMappedWithAllOfItsOwnPortsAndNoFinding) {
  std::mt19937 random(21);
  for (int round = 0; round < 45 && !HasFailure(); ++round) {
    const FabricSpec spec = random_mixed_spec(random);
    SCOPED_TRACE(describe(spec) + ", round " + std::to_string(round));
    const GeneratedFabric truth = generate(spec);
    InferInput input;
    if (round % 3 == 1) input.inventories = truth.inventories;
    for (const Inventory& inventory : truth.inventories) {
      if (round % 3 == 2) input.nodes.push_back(inventory.node);
    }
    const RailMap map = checked_map(truth.fabric, input);
    ASSERT_EQ(node_sets(map, Level::Group), node_sets(truth, Level::Group));
    EXPECT_EQ(node_sets(map, Level::Pod), node_sets(truth, Level::Pod));
    EXPECT_THAT(brief_findings(map), IsEmpty());
    EXPECT_EQ(map.rails.size(), spec.rails);
    EXPECT_EQ(node_types_of(map).size(), 1 + spec.types.size());
    expect_own_ports(map, truth);
    input.previous = &map;
    EXPECT_TRUE(checked_map(truth.fabric, input) == map);
  }
}

TEST(NodeTypes, AFaultOnAnyTypeGivesItsOneFinding) {
  std::mt19937 random(22);
  for (int round = 0; round < 36 && !HasFailure(); ++round) {
    FabricSpec spec = random_mixed_spec(random);
    spec.descriptions = Descriptions::Device;
    spec.types.push_back({"z", 12 * spec.nodes_per_group / 4, spec.rails * 3 / 4, 3, false});
    GeneratedFabric truth = generate(spec);
    const Inventory& victim = truth.inventories[random() % truth.inventories.size()];
    const std::string hca = victim.hcas[random() % victim.hcas.size()].name;
    SCOPED_TRACE(fmt::format("{}, round {}, {} {}", describe(spec), round, victim.node, hca));
    InferInput input{.inventories = truth.inventories};
    const RailMap sound = checked_map(truth.fabric, input);
    if (round % 2 == 0) input.previous = &sound;
    power_off(truth.fabric, victim.node + " " + hca);
    const RailMap map = checked_map(truth.fabric, input);
    if (victim.hcas.size() == 1) {
      EXPECT_THAT(brief_findings(map), ElementsAre("absent_node " + victim.node));
      continue;
    }
    EXPECT_THAT(brief_findings(map), ElementsAre("missing_rail " + victim.node + " " + hca));
    EXPECT_EQ(rails_of(node_named(map, victim.node)), rails_of(node_named(sound, victim.node)));
  }
}

TEST(NodeTypes, AFewWideNodesKeepAllTheirPortsAmongManyNarrowOnesOfTheSameName) {
  for (const bool share : {false, true}) {
    Cabling fabric =
        generate({.groups = 1, .nodes_per_group = 4, .types = {{"a", 24, 4, 8, share}}}).fabric;
    for (Device& device : fabric.devices) {
      if (device.description.starts_with('a')) device.description.replace(0, 1, "n10");
    }
    const RailMap map = checked_map(fabric);
    EXPECT_THAT(brief_findings(map), IsEmpty());
    EXPECT_EQ(node_named(map, "n1").ports.size(), 8U);
    EXPECT_EQ(node_named(map, "n101").ports.size(), 4U);
  }
}

TEST(NodeTypes, WithTwoRailsALostLeafAndALostCableAreStillFaults) {
  const Cabling fabric =
      generate(
          {.rails = 2, .faults = {{FaultKind::MissingLeaf, "n1", 0}, {FaultKind::Dead, "n9", 0}}})
          .fabric;
  EXPECT_THAT(brief_findings(checked_map(fabric)),
              ElementsAre("missing_leaf mlx5_0", "missing_rail n9 mlx5_0"));
}

TEST(NodeTypes, LeavesWithMoreNodesMayHaveMoreUplinks) {
  const RailMap map = generated_map(
      {.pods = 2, .groups = 1, .nodes_per_group = 3, .rails = 4, .types = {{"a", 6, 2, 8, true}}});
  EXPECT_THAT(brief_findings(map), IsEmpty());
}

TEST(NodeTypes, ANarrowTypeIsOnTheRailsOfItsLeavesOrSubnets) {
  for (const bool share : {false, true}) {
    const RailMap map =
        generated_map({.layout = Layout::RailOnly, .types = {{"a", 8, 2, 4, share}}});
    EXPECT_EQ(rails_of(node_named(map, "a1")), 0b10001U) << share;
    EXPECT_THAT(node_named(map, "a1").gpu_ports,
                ElementsAre(RailId{0}, RailId{0}, RailId{4}, RailId{4}));
  }
}

TEST(NodeTypes, NodesWithOnePortMaySitOnAnyRailsLeaf) {
  Cabling fabric = generate({.groups = 2, .rails = 4}).fabric;
  for (int i = 0; i < 4; ++i)
    add_adapter(fabric, fmt::format("cpu{} mlx5_0", i), fmt::format("leaf-g2-r{}", i));
  const RailMap map = checked_map(fabric);
  EXPECT_THAT(brief_findings(map), IsEmpty());
  EXPECT_EQ(node_named(map, "cpu3").group, node_named(map, "n16").group);
  EXPECT_EQ(rails_of(node_named(map, "cpu3")), 0b1000U);
  EXPECT_TRUE(map.fabrics[0].hierarchical);
}

TEST(NodeTypes, ALeafOfSmallNodesMayHangOnTheSpinesOfAllRails) {
  Cabling fabric = generate({.pods = 2, .groups = 2, .nodes_per_group = 4, .rails = 4}).fabric;
  add_switch(fabric, "cpu-leaf");
  for (int i = 0; i < 4; ++i) {
    connect(fabric, "cpu-leaf", fmt::format("spine-p2-r{}-1", i));
    add_adapter(fabric, fmt::format("cpu{} mlx5_0", i), "cpu-leaf");
  }
  const RailMap map = checked_map(fabric);
  EXPECT_THAT(brief_findings(map), IsEmpty());
  EXPECT_EQ(map.pods, 2U);
  EXPECT_EQ(map.at(node_named(map, "cpu0").group).pod, map.at(node_named(map, "n16").group).pod);
  EXPECT_EQ(std::pair(map.fabrics[0].shape, map.fabrics[0].hierarchical),
            std::pair(Shape::FatTree, true));
}

TEST(NodeTypes, ANodeOnASpineOrCoreIsMappedAndChangesNoTier) {
  for (const std::uint32_t rails : {1, 4}) {
    for (const char* place : {"spine-p1-r0-1", "core1-1"}) {
      SCOPED_TRACE(fmt::format("{} rails, {}", rails, place));
      Cabling fabric =
          generate({.pods = 2, .groups = 2, .nodes_per_group = 4, .rails = rails}).fabric;
      const RailMap sound = checked_map(fabric);
      add_adapter(fabric, "n17 mlx5_0", place);
      const RailMap map = checked_map(fabric, {.nodes = expand_hostlist("n[1-17]")});
      EXPECT_EQ(map.nodes.size(), 17U);
      EXPECT_THAT(brief_findings(map), IsEmpty());
      EXPECT_EQ(map.fabrics, sound.fabrics);
      EXPECT_THAT(checked_map(fabric).left_out,
                  ElementsAre(::testing::Field(&LeftOut::hosts, "n17")));
    }
  }
}

TEST(NodeTypes, EachFabricHasItsOwnRailsAndShape) {
  Cabling torus =
      generate({.layout = Layout::Torus, .pods = 3, .groups = 3, .nodes_per_group = 2, .rails = 2})
          .fabric;
  for (Device& device : torus.devices) {
    device.description.insert(0, "t");
    device.guid = device.system_guid = Guid{index_of(device.guid) ^ (1ULL << 60)};
    for (Port& port : device.ports)
      port.guid = port.guid == Guid{} ? Guid{} : Guid{index_of(port.guid) ^ (1ULL << 60)};
  }
  const RailMap map =
      checked_map(merge_cablings({generate({.layout = Layout::RailOnly}).fabric, torus}));
  ASSERT_EQ(map.fabrics.size(), 2U);
  EXPECT_THAT(brief_findings(map), IsEmpty());
  const Fabric& first = fabric_of(map, node_named(map, "n1"));
  const Fabric& second = fabric_of(map, node_named(map, "tn1"));
  EXPECT_EQ(std::tuple(first.shape, first.tiers, first.rails_joined, first.hierarchical),
            std::tuple(Shape::RailOnly, 2, false, true));
  EXPECT_EQ(std::tuple(second.shape, second.tiers, second.rails_joined, second.hierarchical),
            std::tuple(Shape::Torus, 1, true, false));
  EXPECT_EQ(rails_of(node_named(map, "tn1")), 0b11U);
  EXPECT_EQ(map.rails.size(), 8U);
}

TEST(Planes, ARailWithSeveralIsOneRailThatCanBePartlyUp) {
  for (const bool inventories : {false, true}) {
    for (std::uint16_t plane = 0; plane < 4; ++plane) {
      GeneratedFabric truth =
          generate({.groups = 2, .nodes_per_group = 3, .rails = 2, .gpus = 2, .planes = 4});
      InferInput input;
      if (inventories) input.inventories = truth.inventories;
      const RailMap sound = checked_map(truth.fabric, input);
      EXPECT_THAT(brief_findings(sound), IsEmpty());
      ASSERT_EQ(sound.rails.size(), 2U);
      EXPECT_EQ(std::pair(sound.fabrics[0].shape, sound.fabrics[0].rails_joined),
                std::pair(Shape::FatTree, true));
      EXPECT_EQ(sound.at(leaf_of(sound, sound.groups[1], RailId{1}, 3).value_or(SwitchId{})).name,
                "leaf-g2-r1-plane3");

      disconnect(truth.fabric, "n2 mlx5_1", plane + 1);
      const RailMap map = checked_map(truth.fabric, input);
      const Node& node = node_named(map, "n2");
      ASSERT_EQ(map.findings.size(), 1U);
      EXPECT_EQ(map.findings[0].kind, FindingKind::MissingRail);
      EXPECT_EQ(ports_on(node, RailId{1})[plane].health, Health::Down);
      EXPECT_EQ(ports_on(node, RailId{1})[plane].hca, "mlx5_1");
      EXPECT_EQ(std::pair(health_of(node, RailId{0}), health_of(node, RailId{1})),
                std::pair(Health::Ok, Health::Slow));
      EXPECT_EQ(node.gpu_ports, node_named(sound, "n2").gpu_ports);
    }
  }
}

TEST(NodeTypes, AGpuGetsAllOfThePortsBesideIt) {
  const GeneratedFabric truth = generate({.groups = 1, .rails = 8, .gpus = 2});
  const RailMap map = checked_map(truth.fabric, {.inventories = truth.inventories});
  for (const RailPort& port : map.nodes[0].ports) {
    EXPECT_EQ(gpus_of(map.nodes[0], port), bit_at(index_of(port.rail) / 4));
  }
}

}  // namespace
}  // namespace railyard::testing
