#include "tests/unit/infer/fabrics.h"
#include "topo/model/map_queries.h"

namespace railyard::testing {
namespace {

void add_router(Cabling& fabric, const std::vector<std::string>& switches) {
  const std::string name = "router" + std::to_string(fabric.devices.size());
  add_switch(fabric, name);
  fabric.devices.back().kind = DeviceKind::Router;
  for (const std::string& one : switches) connect(fabric, name, one);
}

std::size_t islands_in(const Cabling& fabric) { return checked_map(fabric).fabrics.size(); }

TEST(Routers, MakeTheirSubnetsPodsOfOneFabricAndLeaveTheOthersIslands) {
  GeneratedFabric truth = generate({.islands = 3, .groups = 2, .rails = 2});
  add_router(truth.fabric, {"i1-spine-1", "i3-spine-1"});
  const RailMap map = checked_map(truth.fabric);
  const auto island = [&](const char* node) { return map.at(node_named(map, node).group).island; };
  EXPECT_EQ(island("n1"), island("n48"));
  EXPECT_NE(island("n1"), island("n17"));
  EXPECT_EQ(node_sets(map, Level::Pod), node_sets(truth, Level::Island));
  EXPECT_TRUE(overall_fabric(map).hierarchical);
  EXPECT_THAT(map.findings, ::testing::IsEmpty());
}

TEST(Routers, KeepSubnetsOfOneSwitchInPodsOfTheirOwn) {
  Cabling fabric;
  for (const std::string leaf : {"a", "b"}) {
    add_switch(fabric, leaf);
    for (const char* node : {"1", "2", "3"}) add_adapter(fabric, leaf + node + " mlx5_0", leaf);
  }
  add_router(fabric, {"a", "b"});
  const RailMap map = checked_map(fabric);
  EXPECT_EQ(map.fabrics.size(), 1U);
  EXPECT_EQ(node_sets(map, Level::Pod), (NodeSets{{"a1", "a2", "a3"}, {"b1", "b2", "b3"}}));
}

TEST(Routers, AreFartherThanTheCoresOfASubnet) {
  Cabling fabric = generate({.islands = 2, .pods = 2, .groups = 2, .rails = 1}).fabric;
  add_router(fabric, {"i1-core1-1", "i2-core1-1"});
  const RailMap map = checked_map(fabric);
  EXPECT_EQ(std::tuple(map.fabrics.size(), map.pods, map.fabrics[0].hierarchical),
            std::tuple(1U, 4U, false));
}

TEST(Routers, ChangeNothingWhereEachLeadsOnlyToASubnetWithoutNodes) {
  Cabling fabric = generate({.islands = 2, .groups = 2, .rails = 1}).fabric;
  const RailMap before = checked_map(fabric);
  add_switch(fabric, "storage");
  add_router(fabric, {"i1-spine-1", "storage"});
  add_router(fabric, {"i2-spine-1", "storage"});
  EXPECT_TRUE(checked_map(fabric) == before);
}

TEST(Routers, JoinNoSubnetsThatAreTwoRoutersApart) {
  Cabling fabric = generate({.islands = 3, .groups = 2, .rails = 1}).fabric;
  add_router(fabric, {"i1-spine-1", "i2-spine-1"});
  add_router(fabric, {"i2-spine-1", "i3-spine-1"});
  EXPECT_EQ(islands_in(fabric), 3U);
  add_router(fabric, {"i1-spine-1", "i3-spine-1"});
  EXPECT_EQ(islands_in(fabric), 1U);
}

TEST(Routers, MustJoinEveryRail) {
  Cabling fabric =
      generate({.layout = Layout::RailOnly, .islands = 2, .groups = 2, .rails = 2}).fabric;
  add_router(fabric, {"i1-spine-p1-r0-1", "i2-spine-p1-r0-1"});
  EXPECT_EQ(islands_in(fabric), 2U);
  add_router(fabric, {"i1-spine-p1-r1-1", "i2-spine-p1-r1-1"});
  const RailMap map = checked_map(fabric);
  EXPECT_EQ(std::tuple(map.fabrics.size(), map.fabrics[0].shape), std::tuple(1U, Shape::RailOnly));
}

TEST(Routers, JoinNothingThroughAPortThatIsNotActive) {
  Cabling fabric = generate({.islands = 2, .groups = 2, .rails = 1}).fabric;
  add_router(fabric, {"i1-spine-1", "i2-spine-1"});
  const RailMap before = checked_map(fabric);
  device_called(fabric, "i2-spine-1").ports.back().state = PortState::Init;
  EXPECT_EQ(checked_map(fabric, {.previous = &before}).fabrics.size(), 2U);
}

TEST(Routers, StillJoinASubnetThatTheScanCannotSee) {
  Cabling fabric = generate({.islands = 2, .groups = 2, .rails = 1}).fabric;
  add_router(fabric, {"i1-spine-1", "i2-spine-1"});
  RailMap map = checked_map(fabric);
  for (int node = 17; node <= 32; ++node) power_off_node(fabric, "n" + std::to_string(node));
  for (const Switch& one : map.switches) {
    if (one.name.starts_with("i2-") || one.name == "leaf-g3-r0" || one.name == "leaf-g4-r0")
      power_off(fabric, one.name);
  }
  for (int scan = 0; scan < 2; ++scan) {
    map = checked_map(fabric, {.previous = &map});
    EXPECT_EQ(std::tuple(map.fabrics.size(), map.pods), std::tuple(1U, 2U));
    EXPECT_THAT(map.findings, ::testing::ElementsAre(
                                  ::testing::Field(&Finding::kind, FindingKind::MissingSubnet)));
  }
}

}  // namespace
}  // namespace railyard::testing
