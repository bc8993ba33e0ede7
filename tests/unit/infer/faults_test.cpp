#include <algorithm>

#include "tests/unit/infer/fabrics.h"
#include "topo/model/map_queries.h"

namespace railyard::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::UnorderedElementsAre;

struct Injection {
  const char* name;
  FaultKind fault;
  const char* kind;
  /// Otherwise the finding is about the leaf alone.
  bool names_node;
  Health health;
};

bool can_show(FaultKind fault, const FabricSpec& spec) {
  const bool by_rail = spec.layout <= Layout::RailOnly && spec.rails > 1;
  switch (fault) {
    case FaultKind::Swap:
    case FaultKind::MissingLeaf:
      return by_rail;
    case FaultKind::Stray:
      // With two ports in two groups, nothing says which one the node belongs to.
      return spec.rails > 2 && spec.islands == 1;
    case FaultKind::Dead:
    case FaultKind::Unnamed:
      return spec.rails > 1;
    case FaultKind::LostUplink:
    case FaultKind::SlowUplink:
      return spec.layout < Layout::Torus;
    default:
      return true;
  }
}

FabricSpec random_faulty_spec(FaultKind fault, std::mt19937& random) {
  FabricSpec spec;
  do {
    spec = random_spec(static_cast<Layout>(between(random, 0, 9) % 7), random);
  } while (!can_show(fault, spec));
  const std::uint32_t node = between(random, 1, spec.pods * spec.groups * spec.nodes_per_group);
  const std::uint32_t last_rail = spec.rails - (fault == FaultKind::Swap ? 2 : 1);
  spec.faults = {{fault, "n" + std::to_string(node), between(random, 0, last_rail)}};
  return spec;
}

class OneFault : public ::testing::TestWithParam<Injection> {};

TEST_P(OneFault, GivesExactlyItsFindingAndLeavesTheStructureAlone) {
  const Injection& injection = GetParam();
  std::mt19937 random(3);
  for (int round = 0; round < 45 && !HasFailure(); ++round) {
    const FabricSpec spec = random_faulty_spec(injection.fault, random);
    const Fault& fault = spec.faults.front();
    SCOPED_TRACE(describe(spec) + ", round " + std::to_string(round));
    FabricSpec sound_spec = spec;
    sound_spec.faults.clear();
    const GeneratedFabric truth = generate(spec);
    InferInput input;
    // An inventory or the previous map names the adapter, which is then no fault.
    const int knowledge = injection.fault == FaultKind::Unnamed ? 0 : round % 3;
    if (knowledge == 1) input.inventories = truth.inventories;
    const RailMap sound = infer_map(generate(sound_spec).fabric, input);
    if (knowledge == 2) input.previous = &sound;
    const RailMap map = checked_map(truth.fabric, input);

    EXPECT_EQ(node_sets(map, Level::Group), node_sets(truth, Level::Group));
    EXPECT_EQ(node_sets(map, Level::Pod), node_sets(sound, Level::Pod));
    EXPECT_EQ(std::tuple(overall_fabric(map).shape, overall_fabric(map).tiers,
                         overall_fabric(map).hierarchical, overall_fabric(map).rail_optimized),
              std::tuple(overall_fabric(sound).shape, overall_fabric(sound).tiers,
                         overall_fabric(sound).hierarchical, overall_fabric(sound).rail_optimized));
    ASSERT_EQ(map.rails, sound.rails);
    ASSERT_THAT(brief_findings(map), ElementsAre(::testing::StartsWith(injection.kind)));
    const Finding& finding = map.findings.front();
    const Node& before = node_named(sound, fault.node);
    const RailPort& port = node_named(map, fault.node).ports[fault.rail];
    EXPECT_EQ(port.health, injection.health);
    EXPECT_EQ(node_named(map, fault.node).gpu_ports, before.gpu_ports);
    EXPECT_EQ(finding.node, injection.names_node ? fault.node : "");
    if (injection.names_node) {
      EXPECT_EQ(finding.hca, before.ports[fault.rail].hca);
    }
    if (injection.fault == FaultKind::MissingLeaf && knowledge != 2) continue;
    const SwitchId leaf = before.ports[fault.rail].leaf.value_or(SwitchId{});
    EXPECT_EQ(finding.switch_name, port.leaf ? map.at(*port.leaf).name : sound.at(leaf).name);
    if (injection.names_node && port.leaf) {
      EXPECT_EQ(finding.port, port.leaf_port);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(
    Faults, OneFault,
    ::testing::Values(
        Injection{"Slow", FaultKind::Slow, "slow_link", true, Health::Slow},
        Injection{"Dead", FaultKind::Dead, "missing_rail", true, Health::Down},
        Injection{"Inactive", FaultKind::Inactive, "inactive_rail", true, Health::Down},
        Injection{"Swap", FaultKind::Swap, "crossed_rails", true, Health::Ok},
        Injection{"Stray", FaultKind::Stray, "split_node", true, Health::Ok},
        Injection{"Unnamed", FaultKind::Unnamed, "unnamed_adapter", true, Health::Ok},
        Injection{"MissingLeaf", FaultKind::MissingLeaf, "missing_leaf", false, Health::Down},
        Injection{"LostUplink", FaultKind::LostUplink, "lost_uplinks", false, Health::Ok},
        Injection{"SlowUplink", FaultKind::SlowUplink, "slow_link", false, Health::Ok}),
    [](const auto& test) { return test.param.name; });

TEST(Faults, SeveralAtOnceAreEachNamed) {
  const Cabling fabric = generate({.pods = 2,
                                   .faults = {{FaultKind::Slow, "n1", 7},
                                              {FaultKind::Dead, "n2", 0},
                                              {FaultKind::Swap, "n2", 4},
                                              {FaultKind::Stray, "n9", 1},
                                              {FaultKind::MissingLeaf, "n17", 3},
                                              {FaultKind::Swap, "n18", 0},
                                              {FaultKind::LostUplink, "n40", 2}}})
                             .fabric;
  EXPECT_THAT(
      brief_findings(checked_map(fabric)),
      UnorderedElementsAre("slow_link n1 mlx5_7", "missing_rail n2 mlx5_0",
                           "crossed_rails n2 mlx5_4", "split_node n9 mlx5_1", "missing_leaf mlx5_3",
                           "crossed_rails n18 mlx5_0", "lost_uplinks"));
}

TEST(Faults, CrossedPortsKeepTheirPositionsAndShowTheRailThatTheyAreOn) {
  const RailMap map = generated_map({.faults = {{FaultKind::Swap, "n3", 2}}});
  const Node& node = node_named(map, "n3");
  EXPECT_EQ(node.ports[2].hca, "mlx5_2");
  EXPECT_EQ(node.ports[2].cabled_rail, RailId{3});
  EXPECT_EQ(node.ports[3].cabled_rail, RailId{2});
  EXPECT_EQ(node.gpu_ports[2], RailId{2});
  EXPECT_EQ(map.findings.at(0).message,
            "n3 has crossed rails; move mlx5_2 from leaf-g1-r3 port 3 to leaf-g1-r2 port 3, "
            "mlx5_3 from leaf-g1-r2 port 3 to leaf-g1-r3 port 3");
}

TEST(Faults, AGroupThatIsAllCrossedAgainstItsSpinesIsOneFinding) {
  FabricSpec spec{.pods = 2, .nodes_per_group = 3};
  for (const char* node : {"n1", "n2", "n3"}) spec.faults.push_back({FaultKind::Swap, node, 0});
  const RailMap map = generated_map(spec);
  EXPECT_THAT(brief_findings(map), ElementsAre("crossed_rails mlx5_0"));
  EXPECT_EQ(node_named(map, "n2").ports[0].cabled_rail, RailId{1});
  EXPECT_TRUE(overall_fabric(map).hierarchical);
}

TEST(Faults, TheSpinesTellWhichOfTwoNodesIsCrossed) {
  for (const std::string node : {"n1", "n2"}) {
    const RailMap map = generated_map(
        {.pods = 2, .groups = 2, .nodes_per_group = 2, .faults = {{FaultKind::Swap, node, 0}}});
    EXPECT_THAT(brief_findings(map), ElementsAre("crossed_rails " + node + " mlx5_0"));
  }
}

TEST(Faults, ALeafWhoseLinksAreAllSlowIsOneFinding) {
  FabricSpec spec{.nodes_per_group = 3};
  for (const char* node : {"n1", "n2", "n3"}) spec.faults.push_back({FaultKind::Slow, node, 5});
  const RailMap map = generated_map(spec);
  ASSERT_THAT(brief_findings(map), ElementsAre("slow_link"));
  EXPECT_EQ(map.findings[0].switch_name, "leaf-g1-r5");
  EXPECT_EQ(node_named(map, "n3").ports[5].health, Health::Slow);
}

TEST(Faults, LinksThatAreAllNarrowAreNotSlow) {
  Cabling fabric = generate({.speed = Speed::XDR}).fabric;
  for (Device& device : fabric.devices) {
    for (Port& port : device.ports) port.rate.lanes = 1;
  }
  EXPECT_THAT(infer_map(fabric).findings, IsEmpty());
}

TEST(Faults, AnOlderAdapterAtItsOwnSpeedIsNotSlow) {
  Cabling fabric = generate({.rails = 1}).fabric;
  Device& old = device_called(fabric, "n1 mlx5_0");
  old.device_id = 0x1013;
  old.ports[0].rate.speed = Speed::EDR;
  EXPECT_THAT(infer_map(fabric).findings, IsEmpty());
  old.ports[0].rate.lanes = 2;
  EXPECT_THAT(brief_findings(infer_map(fabric)), ElementsAre("slow_link n1 mlx5_0"));
}

TEST(Faults, ALostUplinkIsNamedByPortAndSpine) {
  const RailMap map = generated_map({.faults = {{FaultKind::LostUplink, "n9", 1}}});
  EXPECT_EQ(map.findings.at(0).message,
            "leaf-g2-r1 has 7 of 8 uplinks; reseat or replace the cables on port 9 to spine-1");
  EXPECT_EQ(map.findings.at(0).port, 9);
}

TEST(Faults, AMissingSpineIsOneFindingAndNotOneForEachLeaf) {
  Cabling fabric = generate({.pods = 2}).fabric;
  power_off(fabric, "spine-p2-r3-1");
  const RailMap map = checked_map(fabric);
  ASSERT_THAT(brief_findings(map), ElementsAre("missing_switch"));
  EXPECT_THAT(map.findings[0].message, HasSubstr("leaf-g5-r3"));
}

TEST(Faults, ASubnetWithNoManagerIsOneFinding) {
  Cabling fabric = generate({}).fabric;
  for (Device& device : fabric.devices) {
    for (Port& port : device.ports) port.state = PortState::Init;
  }
  const RailMap map = checked_map(fabric);
  EXPECT_THAT(brief_findings(map), ElementsAre("inactive_subnet"));
  EXPECT_EQ(map.groups.size(), 4U);
}

TEST(Faults, ACableIntoASpineDoesNotMakeItALeaf) {
  Cabling fabric = generate({}).fabric;
  disconnect(fabric, "n1 mlx5_0", 1);
  device_called(fabric, "n1 mlx5_0").port_count = 0;
  connect(fabric, "n1 mlx5_0", "spine-1");
  const RailMap map = checked_map(fabric);
  EXPECT_THAT(brief_findings(map), ElementsAre("split_node n1 mlx5_0"));
  EXPECT_EQ(overall_fabric(map).shape, Shape::FatTree);
}

TEST(Faults, NamesThatShiftWhenAnHcaIsLostAreNotCrossedRails) {
  Cabling fabric = generate({.rails = 4, .faults = {{FaultKind::Dead, "n1", 1}}}).fabric;
  device_called(fabric, "n1 mlx5_2").description = "n1 mlx5_1";
  device_called(fabric, "n1 mlx5_3").description = "n1 mlx5_2";
  const RailMap map = checked_map(fabric);
  ASSERT_THAT(brief_findings(map), ElementsAre("missing_rail n1"));
  EXPECT_EQ(map.findings[0].switch_name, "leaf-g1-r1");
}

TEST(Faults, MostGroupsMayLackALeaf) {
  const FabricSpec spec{
      .groups = 3,
      .faults = {{FaultKind::MissingLeaf, "n1", 0}, {FaultKind::MissingLeaf, "n9", 6}}};
  EXPECT_THAT(brief_findings(checked_map(generate(spec).fabric)),
              ElementsAre("missing_leaf mlx5_0", "missing_leaf mlx5_6"));
}

}  // namespace
}  // namespace railyard::testing
