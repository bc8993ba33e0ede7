#include <algorithm>

#include "tests/unit/infer/fabrics.h"
#include "topo/infer/diff.h"
#include "topo/model/map_queries.h"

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

/// What a scan shows that cannot reach rail 0's subnet, but for the switches that `kept` names.
Cabling without_rail_0(const Cabling& whole, const std::string& kept = "") {
  Cabling seen = whole;
  for (const Device& device : whole.devices) {
    const std::string& name = device.description;
    const bool stays = name == kept || (device.kind == DeviceKind::Adapter &&
                                        whole.devices[device.ports[0].peer].description == kept);
    if (!stays && (name.ends_with("mlx5_0") || name.find("-r0") != std::string::npos))
      power_off(seen, name);
  }
  return seen;
}

const FabricSpec kSubnetForEachRail{
    .layout = Layout::RailOnly, .pods = 2, .groups = 2, .nodes_per_group = 3, .rails = 2};

TEST(Rescan, APortThatIsDownStaysSoInAnUnseenSubnetThoughAnotherHasTakenItsPlace) {
  const Cabling sound = generate(kSubnetForEachRail).fabric;
  RailMap before = checked_map(sound);
  RailPort& replaced = before.nodes[0].ports[0];
  replaced.health = Health::Down;
  replaced.leaf_port = before.nodes[1].ports[0].leaf_port;
  const RailMap map = checked_map(without_rail_0(sound), {.previous = &before});
  EXPECT_EQ(node_named(map, "n1").ports[0].health, Health::Down);
  EXPECT_EQ(node_named(map, "n2").ports[0].health, Health::Ok);
}

TEST(Rescan, ANamelessPortThatHasLeftAnUnseenSubnetIsNotAlsoKeptThere) {
  const Cabling sound = generate(kSubnetForEachRail).fabric;
  RailMap before = checked_map(sound);
  std::vector<RailPort>& ports = before.nodes[0].ports;
  const Guid moved = ports[1].guid;
  std::swap(ports[0].guid, ports[1].guid);
  for (RailPort& port : ports) port.hca.clear();
  const RailMap map = checked_map(without_rail_0(sound), {.previous = &before});
  EXPECT_EQ(std::ranges::count(node_named(map, "n1").ports, moved, &RailPort::guid), 1);
}

TEST(Rescan, ASubnetThatIsOutOfReachKeepsItsLastKnownState) {
  FabricSpec spec = kSubnetForEachRail;
  spec.faults = {
      {FaultKind::Slow, "n2", 0}, {FaultKind::Dead, "n3", 0}, {FaultKind::LostUplink, "n4", 0}};
  const GeneratedFabric truth = generate(spec);
  for (const bool inventories : {false, true}) {
    InferInput input;
    if (inventories) input.inventories = truth.inventories;
    const RailMap first = checked_map(truth.fabric, input);
    RailMap map = map_during_outage(truth.fabric, without_rail_0(truth.fabric), input);
    ASSERT_EQ(map.findings.back().kind, FindingKind::MissingSubnet);
    map.findings.pop_back();
    EXPECT_THAT(map.findings, ::testing::UnorderedElementsAreArray(first.findings));
    for (Node& node : map.nodes) {
      EXPECT_EQ(std::pair(node.ports[0].stale, node.ports[1].stale),
                std::pair(node.name != "n3", false));
      node.ports[0].stale = false;
    }
    map.findings = first.findings;
    EXPECT_TRUE(map == first);
  }
}

TEST(Rescan, AnyStaleSubnetKeepsItsNodesTrunksAndFindings) {
  std::mt19937 random(9);
  for (int round = 0; round < 40; ++round) {
    FabricSpec spec{.layout = Layout::RailOnly,
                    .pods = between(random, 1, 2),
                    .groups = between(random, 2, 3),
                    .nodes_per_group = between(random, 3, 4),
                    .rails = between(random, 2, 4),
                    .sharp = round % 2 == 0,
                    .shuffle_names = true};
    constexpr std::array kKinds{FaultKind::Slow, FaultKind::Dead, FaultKind::Stray,
                                FaultKind::LostUplink, FaultKind::SlowUplink};
    spec.faults = {{kKinds[round % kKinds.size()], "n" + std::to_string(between(random, 1, 6)), 0}};
    SCOPED_TRACE(describe(spec));
    const Cabling whole = generate(spec).fabric;
    const RailMap first = checked_map(whole);
    RailMap map = map_during_outage(whole, without_rail_0(whole));
    EXPECT_EQ(map.trunks, first.trunks);
    EXPECT_EQ(map.switches, first.switches);
    ASSERT_EQ(map.findings.back().kind, FindingKind::MissingSubnet);
    map.findings.pop_back();
    EXPECT_THAT(map.findings, ::testing::UnorderedElementsAreArray(first.findings));
  }
}

TEST(Rescan, TheScanningHostsOwnCableIsNamedAndAloneIsDown) {
  const Cabling sound = generate(kSubnetForEachRail).fabric;
  const RailMap first = checked_map(sound);
  const RailPort& own = node_named(first, "n5").ports[0];
  InferInput input{.previous = &first, .idle_ports = {{"mlx5_0 port 1", own.guid}}};
  const RailMap map = checked_map(without_rail_0(sound), input);
  ASSERT_THAT(brief_findings(map), ElementsAre("missing_subnet n5 mlx5_0"));
  EXPECT_THAT(map.findings[0].message, ::testing::EndsWith("from n5 mlx5_0 to leaf-g2-r0 port 2"));
  for (const Node& node : map.nodes) EXPECT_EQ(is_healthy(node), node.name != "n5");

  input.idle_ports = {
      {"mlx5_9 port 1", Guid{1}, false, first.at(own.leaf.value_or(SwitchId{})).guid, 33}};
  EXPECT_THAT(checked_map(without_rail_0(sound), input).findings.at(0).message,
              ::testing::EndsWith("the scanning host's mlx5_9 port 1 to leaf-g2-r0 port 33"));
}

TEST(Rescan, ALeafThatCutsTheScanningHostOffLeavesTheRestUnknown) {
  const Cabling sound = generate(kSubnetForEachRail).fabric;
  const RailMap map = map_during_outage(sound, without_rail_0(sound, "leaf-g1-r0"));
  EXPECT_THAT(brief_findings(map), ElementsAre("missing_subnet mlx5_0"));
  EXPECT_FALSE(node_named(map, "n1").ports[0].stale);
  EXPECT_TRUE(node_named(map, "n4").ports[0].stale && is_healthy(node_named(map, "n4")));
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
  EXPECT_FALSE(std::ranges::any_of(diff_maps(first, map), &Change::structural));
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
