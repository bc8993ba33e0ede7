#include "plugin/engine/rail_rows.h"

#include <gmock/gmock.h>

namespace railyard {
namespace {

/// One group of n1 to n4, on the leaves "left" and "right".
RailMap two_rail_group() {
  RailMap map;
  map.rails = {{"rail0"}, {"rail1"}};
  map.switches = {{.name = "left"}, {.name = "right"}};
  map.groups = {{.name = "g1", .leaves = {SwitchId{0}, SwitchId{1}}}};
  for (std::uint32_t i = 0; i < 4; ++i) {
    map.groups[0].nodes.push_back(NodeId{i});
    map.nodes.push_back({.name = "n" + std::to_string(i + 1),
                         .ports = {{.leaf = SwitchId{0}, .rate = {4, Speed::HDR}},
                                   {.leaf = SwitchId{1},
                                    .cabled_rail = RailId{1},
                                    .rate = {4, Speed::NDR},
                                    .rail = RailId{1}}}});
  }
  return map;
}

TEST(RailRows, ASoundGroupHasARowForEachRail) {
  EXPECT_THAT(rail_rows(two_rail_group()),
              ::testing::ElementsAre(RailRow{"g1/rail0", 200, "n[1-4]", "left Health=ok"},
                                     RailRow{"g1/rail1", 400, "n[1-4]", "right Health=ok"}));
}

TEST(RailRows, FaultyPortsAreNamedOnTheirRailOnly) {
  RailMap map = two_rail_group();
  map.nodes[0].ports[0].health = Health::Down;
  map.nodes[1].ports[0] = {.leaf = SwitchId{0}, .rate = {1, Speed::HDR}, .health = Health::Slow};
  map.nodes[2].ports[0].health = Health::Errors;
  map.nodes[3].ports[0].leaf = SwitchId{1};
  const auto rows = rail_rows(map);
  EXPECT_EQ(rows[0].switches, "left Health=degraded Down=n1 Slow=n2 Errors=n3 Miscabled=n4");
  EXPECT_EQ(rows[0].link_speed, 200U);
  EXPECT_EQ(rows[1].switches, "right Health=ok");
}

TEST(RailRows, ARailWithNoLeafIsDown) {
  RailMap map = two_rail_group();
  map.groups[0].leaves[1].reset();
  for (Node& node : map.nodes) node.ports[1] = {.health = Health::Down, .rail = RailId{1}};
  EXPECT_EQ(rail_rows(map)[1],
            (RailRow{"g1/rail1", 0, "n[1-4]", "(none) Health=down Down=n[1-4]"}));
}

TEST(RailRows, AFindingOnTheLeafDegradesItsRail) {
  RailMap map = two_rail_group();
  map.findings = {{.kind = FindingKind::LostUplinks, .switch_name = "right"}};
  EXPECT_EQ(rail_rows(map)[1].switches, "right Health=degraded Findings=lost_uplinks");
}

TEST(RailRows, FabricTextStaysOneWord) {
  RailMap map = two_rail_group();
  map.switches[0].name = "a Health=ok\n\x1b[2J";
  map.nodes[3].name = "n[4";
  const RailRow row = rail_rows(map)[0];
  EXPECT_EQ(row.switches, "a_Health_ok??_2J Health=ok");
  EXPECT_EQ(row.nodes, "n[1-3],n_4");
}

}  // namespace
}  // namespace railyard
