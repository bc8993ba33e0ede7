#include <algorithm>

#include "tests/unit/infer/fabrics.h"
#include "topo/infer/diff.h"

namespace railyard::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::IsEmpty;

std::vector<std::string> kinds_of_changes(const RailMap& before, const RailMap& after) {
  std::vector<std::string> kinds;
  for (const Change& change : diff_maps(before, after)) kinds.push_back(change.kind);
  return kinds;
}

/// The map during an outage. It must hold while the outage lasts, change no structure, and give way
/// to the first map afterwards.
RailMap map_during_outage(const Cabling& sound, const Cabling& broken, InferInput input = {}) {
  const RailMap first = checked_map(sound, input);
  input.previous = &first;
  RailMap during = checked_map(broken, input);
  for (const Change& change : diff_maps(first, during)) {
    EXPECT_FALSE(change.structural) << change.message;
  }
  input.previous = &during;
  EXPECT_TRUE(checked_map(broken, input) == during);
  EXPECT_TRUE(checked_map(sound, input) == first);
  return during;
}

TEST(Rescan, ANodeThatIsDownKeepsItsPlaceAndItsPairing) {
  const GeneratedFabric truth = generate({.storage_hcas = 2});
  Cabling broken = truth.fabric;
  power_off_node(broken, "n1");
  const RailMap map = map_during_outage(truth.fabric, broken, {.inventories = truth.inventories});
  EXPECT_THAT(node_named(map, "n1").ports, Each(Field(&RailPort::health, Health::Down)));
  EXPECT_EQ(node_named(map, "n1").gpu_ports, node_named(map, "n2").gpu_ports);
  EXPECT_THAT(brief_findings(map), ElementsAre("absent_node n1"));
}

TEST(Rescan, AGroupWhoseOnlyLeafIsGoneStaysInItsPod) {
  FabricSpec spec{.layout = Layout::SharedLeaf, .pods = 2, .groups = 3, .rails = 2};
  const Cabling sound = generate(spec).fabric;
  spec.faults = {{FaultKind::MissingLeaf, "n30", 0}};
  const RailMap map = map_during_outage(sound, generate(spec).fabric);
  ASSERT_THAT(brief_findings(map), ElementsAre("missing_leaf"));
  EXPECT_EQ(map.findings[0].switch_name, "leaf-g4");
}

TEST(Rescan, ARailWhoseSubnetIsOutOfReachStaysARail) {
  const Cabling sound = generate({.layout = Layout::RailOnly,
                                  .groups = 2,
                                  .nodes_per_group = 4,
                                  .rails = 2,
                                  .storage_hcas = 0})
                            .fabric;
  Cabling broken = sound;
  for (const Device& device : sound.devices) {
    const std::string& name = device.description;
    if (name.ends_with("mlx5_0") || name.find("-r0") != std::string::npos) power_off(broken, name);
  }
  EXPECT_THAT(brief_findings(map_during_outage(sound, broken)),
              ElementsAre("missing_subnet mlx5_0"));
}

TEST(Rescan, StorageDoesNotStandInForRailsThatAreDown) {
  FabricSpec spec{.storage_hcas = 2};
  const Cabling sound = generate(spec).fabric;
  for (std::uint32_t rail = 0; rail < 8; ++rail)
    spec.faults.push_back({FaultKind::Dead, "n5", rail});
  EXPECT_THAT(brief_findings(map_during_outage(sound, generate(spec).fabric)),
              ElementsAre("absent_node n5"));
}

TEST(Rescan, ASpineThatIsGoneIsNamedUntilItIsBackOrReplaced) {
  Cabling sound = generate({}).fabric;
  Cabling broken = sound;
  power_off(broken, "spine-2");
  const RailMap map = map_during_outage(sound, broken);
  ASSERT_THAT(brief_findings(map), ElementsAre("missing_switch"));
  EXPECT_EQ(map.findings[0].switch_name, "spine-2");
  device_called(sound, "spine-2").guid = Guid{2};
  EXPECT_THAT(checked_map(sound, {.previous = &map}).findings, IsEmpty());
}

TEST(Rescan, AReplacedLeafOrHcaChangesNoStructure) {
  Cabling fabric = generate({}).fabric;
  const RailMap first = infer_map(fabric);
  device_called(fabric, "leaf-g2-r0").guid = Guid{2};
  device_called(fabric, "n1 mlx5_4").ports[0].guid = Guid{3};
  const RailMap map = checked_map(fabric, {.previous = &first});
  EXPECT_THAT(map.findings, IsEmpty());
  EXPECT_EQ(map.switches.size(), first.switches.size());
  EXPECT_FALSE(any_structural(diff_maps(first, map)));
  EXPECT_THAT(kinds_of_changes(first, map),
              ::testing::IsSupersetOf({"hca_replaced", "switch_added", "switch_removed"}));
}

TEST(Rescan, ANodeThatIsStartingUpKeepsItsName) {
  const RailMap first = infer_map(generate({}).fabric);
  const Cabling unnamed = generate({.descriptions = Descriptions::Vendor}).fabric;
  EXPECT_TRUE(checked_map(unnamed, {.previous = &first}) == first);
}

TEST(Rescan, ARenamedNodeOrOneThatSlurmDroppedLeavesTheMap) {
  Cabling fabric = generate({.groups = 1, .nodes_per_group = 3, .rails = 1}).fabric;
  const RailMap first = infer_map(fabric);
  device_called(fabric, "n1 mlx5_0").description = "x1 mlx5_0";
  power_off_node(fabric, "n2");
  EXPECT_EQ(node_sets(checked_map(fabric, {.previous = &first}), Level::Group),
            (NodeSets{{"x1", "n2", "n3"}}));
  EXPECT_EQ(
      node_sets(checked_map(fabric, {.nodes = {"x1", "n3"}, .previous = &first}), Level::Group),
      (NodeSets{{"x1", "n3"}}));
}

TEST(Rescan, GroupsKeepTheirNamesWhenAnotherAppearsBeforeThem) {
  const Cabling grown = generate({.groups = 3, .nodes_per_group = 2}).fabric;
  Cabling fabric = grown;
  for (const char* node : {"n1", "n2"}) power_off_node(fabric, node);
  const RailMap first = infer_map(fabric);
  const RailMap map = checked_map(grown, {.previous = &first});
  EXPECT_EQ(map.at(node_named(map, "n3").group).name, "group1");
  EXPECT_EQ(map.at(node_named(map, "n1").group).name, "group3");
  EXPECT_THAT(kinds_of_changes(first, map), ::testing::Contains("group_added").Times(1));
}

TEST(Rescan, RailsKeepTheirNumbersWhenDevicesAreRenamed) {
  Cabling fabric = generate({.rails = 2}).fabric;
  const RailMap first = infer_map(fabric);
  for (Device& device : fabric.devices) {
    if (device.description.ends_with("mlx5_0")) device.description.back() = '9';
  }
  const RailMap map = checked_map(fabric, {.previous = &first});
  EXPECT_EQ(map.nodes[0].ports[0].hca, "mlx5_9");
  EXPECT_EQ(map.groups, first.groups);
}

TEST(Rescan, ANewOverrideTakesARailAway) {
  const Cabling fabric = generate({}).fabric;
  const RailMap first = infer_map(fabric);
  const RailMap map =
      checked_map(fabric, {.previous = &first, .settings = {.ignore_hcas = {"mlx5_7"}}});
  EXPECT_EQ(map.rails.size(), 7U);
  EXPECT_THAT(map.findings, IsEmpty());
  EXPECT_THAT(kinds_of_changes(first, map), ::testing::Contains("rails_changed"));
}

TEST(Diff, NamesEachKindOfChangeAndIgnoresTheTime) {
  const RailMap sound = generated_map();
  RailMap later = sound;
  later.scanned_at = 1000;
  EXPECT_THAT(diff_maps(sound, later), IsEmpty());
  const auto after = [&](FaultKind fault) {
    return kinds_of_changes(sound, generated_map({.faults = {{fault, "n2", 1}}}));
  };
  EXPECT_THAT(after(FaultKind::Slow), ElementsAre("health_changed", "finding_added"));
  EXPECT_THAT(after(FaultKind::Swap), ElementsAre("cable_moved", "cable_moved", "finding_added"));
  EXPECT_THAT(after(FaultKind::LostUplink), ElementsAre("trunk_changed", "finding_added"));
}

TEST(Diff, ANodeInAnotherGroupIsStructural) {
  FabricSpec spec{.rails = 1};
  const RailMap before = generated_map(spec);
  spec.faults = {{FaultKind::Stray, "n2", 0}};
  EXPECT_THAT(diff_maps(before, generated_map(spec)),
              ElementsAre(Change{"node_moved", "n2 has moved from group1 to group2", true, "n2"}));
}

}  // namespace
}  // namespace railyard::testing
