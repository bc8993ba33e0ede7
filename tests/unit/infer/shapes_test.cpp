#include <algorithm>
#include <numeric>

#include "tests/unit/infer/fabrics.h"
#include "topo/model/map_queries.h"

namespace railyard::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

struct Design {
  const char* name;
  Layout layout;
  Shape shape;
};

std::uint32_t tiers_of(const FabricSpec& spec) {
  if (spec.layout == Layout::Torus || spec.layout == Layout::Irregular) return 1;
  return spec.pods == 1 || spec.layout == Layout::DragonflyPlus ? 2 : 3;
}

/// Measures what `hierarchical` promises.
bool hops_follow_pods(const RailMap& map) {
  const SwitchGraph graph(map);
  for (const Group& from : map.groups) {
    for (std::size_t rail = 0; rail < map.rails.size(); ++rail) {
      const auto hops = graph.hops_from(from.leaves[rail].value_or(SwitchId{}));
      for (const Group& to : map.groups) {
        const int expected = from.island != to.island ? kNoPath : from.pod != to.pod ? 3 : 1;
        const int measured = hops[index_of(to.leaves[rail].value_or(SwitchId{}))];
        if (&from != &to && measured != expected) return false;
      }
    }
  }
  return true;
}

Cabling with_devices_shuffled(const Cabling& fabric, std::mt19937& random) {
  std::vector<std::uint32_t> moved_to(fabric.devices.size());
  std::iota(moved_to.begin(), moved_to.end(), 0);
  std::shuffle(moved_to.begin(), moved_to.end(), random);
  Cabling shuffled = fabric;
  for (std::size_t i = 0; i < moved_to.size(); ++i) {
    Device& device = shuffled.devices[moved_to[i]] = fabric.devices[i];
    for (Port& port : device.ports) port.peer = moved_to[port.peer];
  }
  return shuffled;
}

class SoundFabric : public ::testing::TestWithParam<Design> {};

TEST_P(SoundFabric, GivesItsGroundTruthAndNoFinding) {
  std::mt19937 random(1);
  for (int round = 0; round < 40 && !HasFailure(); ++round) {
    const FabricSpec spec = random_spec(GetParam().layout, random);
    SCOPED_TRACE(describe(spec));
    const GeneratedFabric truth = generate(spec);
    InferInput input;
    if (round % 2 == 0) input.inventories = truth.inventories;
    const RailMap map = checked_map(truth.fabric, input);
    EXPECT_THAT(brief_findings(map), IsEmpty());
    EXPECT_EQ(overall_fabric(map).shape, GetParam().shape);
    EXPECT_EQ(map.rails.size(), spec.rails);
    EXPECT_EQ(overall_fabric(map).tiers, tiers_of(spec));
    EXPECT_EQ(overall_fabric(map).sharp, spec.sharp);
    EXPECT_EQ(overall_fabric(map).rail_optimized,
              spec.rails > 1 && spec.layout <= Layout::RailOnly);
    EXPECT_EQ(overall_fabric(map).rails_joined, spec.layout != Layout::RailOnly);
    EXPECT_EQ(node_sets(map, Level::Group), node_sets(truth, Level::Group));
    EXPECT_EQ(node_sets(map, Level::Island), node_sets(truth, Level::Island));
    if (overall_fabric(map).tiers > 1) {
      EXPECT_EQ(node_sets(map, Level::Pod), node_sets(truth, Level::Pod));
      EXPECT_EQ(overall_fabric(map).hierarchical, hops_follow_pods(map));
    } else {
      EXPECT_FALSE(overall_fabric(map).hierarchical);
    }
  }
}

TEST_P(SoundFabric, GivesOneMapWhateverTheOrderOfDevicesAndOnEveryRescan) {
  std::mt19937 random(2);
  for (int round = 0; round < 5; ++round) {
    const FabricSpec spec = random_spec(GetParam().layout, random);
    SCOPED_TRACE(describe(spec));
    const Cabling fabric = generate(spec).fabric;
    const RailMap map = infer_map(fabric);
    EXPECT_TRUE(infer_map(with_devices_shuffled(fabric, random)) == map);
    EXPECT_TRUE(infer_map(fabric, {.previous = &map}) == map);
  }
}

INSTANTIATE_TEST_SUITE_P(
    Shapes, SoundFabric,
    ::testing::Values(Design{"FatTree", Layout::FatTree, Shape::FatTree},
                      Design{"RailOnly", Layout::RailOnly, Shape::RailOnly},
                      Design{"SharedLeaf", Layout::SharedLeaf, Shape::FatTree},
                      Design{"Director", Layout::Director, Shape::FatTree},
                      Design{"DragonflyPlus", Layout::DragonflyPlus, Shape::DragonflyPlus},
                      Design{"Torus", Layout::Torus, Shape::Torus},
                      Design{"Irregular", Layout::Irregular, Shape::Irregular}),
    [](const auto& test) { return test.param.name; });

TEST(Shapes, TheSmallestFabricsOfEveryLayoutAreSound) {
  for (int layout = 0; layout <= static_cast<int>(Layout::Irregular); ++layout) {
    for (std::uint32_t bits = 0; bits < 16; ++bits) {
      const FabricSpec spec{.layout = static_cast<Layout>(layout),
                            .pods = 1 + (bits & 1),
                            .groups = 1 + (bits >> 1 & 1),
                            .nodes_per_group = 1 + (bits >> 2 & 1),
                            .rails = 1 + (bits >> 3)};
      SCOPED_TRACE(describe(spec));
      const GeneratedFabric truth = generate(spec);
      const RailMap map = checked_map(truth.fabric);
      EXPECT_THAT(brief_findings(map), IsEmpty());
      EXPECT_EQ(map.rails.size(), spec.rails);
      EXPECT_EQ(node_sets(map, Level::Group), node_sets(truth, Level::Group));
    }
  }
}

TEST(Shapes, OversubscriptionIsNodeBandwidthOverUplinkBandwidth) {
  EXPECT_DOUBLE_EQ(overall_fabric(generated_map()).oversubscription, 1);
  // 64 node links and 32 uplinks on each leaf.
  EXPECT_DOUBLE_EQ(overall_fabric(generated_map({.layout = Layout::SharedLeaf})).oversubscription,
                   2);
}

TEST(Shapes, LeavesWithNoSpinesAreRailOnly) {
  Cabling fabric = generate({.groups = 1, .nodes_per_group = 4, .rails = 4}).fabric;
  power_off(fabric, "spine-1");
  power_off(fabric, "spine-2");
  const RailMap map = checked_map(fabric);
  EXPECT_EQ(overall_fabric(map).shape, Shape::RailOnly);
  EXPECT_EQ(overall_fabric(map).tiers, 1U);
  EXPECT_EQ(map.rails.size(), 4U);
  EXPECT_EQ(overall_fabric(map).oversubscription, 0);
}

TEST(Shapes, ALeafWithNoNodesIsNotAnotherTier) {
  Cabling fabric = generate({.nodes_per_group = 2, .rails = 2}).fabric;
  for (const char* node : {"n1", "n2"}) power_off_node(fabric, node);
  const RailMap map = checked_map(fabric);
  EXPECT_EQ(overall_fabric(map).tiers, 2U);
  EXPECT_EQ(map.switches.size(), 3 * 2 + 2U);
  EXPECT_THAT(map.findings, IsEmpty());
}

TEST(Shapes, OneUplinkIntoAnotherPodDoesNotMergeThePods) {
  Cabling fabric = generate({.pods = 2, .rails = 1}).fabric;
  disconnect(fabric, "leaf-g1-r0", 9);
  connect(fabric, "leaf-g1-r0", "spine-p2-r0-1");
  const RailMap map = checked_map(fabric);
  EXPECT_EQ(map.pods, 2U);
  EXPECT_EQ(overall_fabric(map).tiers, 3U);
  EXPECT_THAT(brief_findings(map), ElementsAre("miscabled_uplink"));
}

TEST(Shapes, ATorusWithALostCableIsStillATorus) {
  const RailMap map = generated_map({.layout = Layout::Torus,
                                     .pods = 3,
                                     .groups = 3,
                                     .nodes_per_group = 2,
                                     .rails = 1,
                                     .faults = {{FaultKind::LostUplink, "n1", 0}}});
  EXPECT_EQ(overall_fabric(map).shape, Shape::Torus);
  EXPECT_THAT(brief_findings(map), ElementsAre("lost_uplinks"));
}

TEST(Shapes, SwitchNamesPlayNoPart) {
  GeneratedFabric truth = generate({.pods = 2, .groups = 2});
  for (Device& device : truth.fabric.devices) {
    if (device.kind == DeviceKind::Switch) device.description = "Quantum Mellanox Technologies";
  }
  const RailMap map = checked_map(truth.fabric);
  EXPECT_EQ(node_sets(map, Level::Pod), node_sets(truth, Level::Pod));
  EXPECT_TRUE(overall_fabric(map).rail_optimized);
}

}  // namespace
}  // namespace railyard::testing
