// NVLink domains in the map, from one scan to the next.

#include "tests/unit/infer/fabrics.h"
#include "topo/infer/diff.h"
#include "topo/model/map_queries.h"

namespace railyard::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using Racks = std::map<std::string, std::vector<std::string>>;

/// Two racks of three trays, on three groups of two.
class TwoRacks : public ::testing::Test {
 protected:
  NvlinkReport& report(std::size_t tray) { return made.inventories[tray - 1].nvlink; }

  Racks scan() {
    map = checked_map(made.fabric, {.inventories = made.inventories,
                                    .previous = map.nodes.empty() ? nullptr : &map});
    Racks racks;
    const auto members = nodes_by_domain(map);
    for (std::size_t i = 0; i < members.size(); ++i) {
      racks[map.domains[i].name] = names_of(map, members[i]);
    }
    return racks;
  }
  std::vector<std::string> findings() const { return brief_findings(map); }
  Health health(const std::string& node) const { return node_named(map, node).nvlink; }

  GeneratedFabric made =
      generate({.groups = 3, .nodes_per_group = 2, .rails = 4, .gpus = 4, .domain_size = 3});
  RailMap map;
  const Racks whole{{"nvl0", {"n1", "n2", "n3"}}, {"nvl1", {"n4", "n5", "n6"}}};
};

TEST_F(TwoRacks, DomainsNeedNotNestInGroups) {
  EXPECT_EQ(scan(), whole);
  EXPECT_THAT(findings(), IsEmpty());
}

TEST_F(TwoRacks, EachFaultOfATrayHasItsFindingAndLeavesItInItsRack) {
  scan();
  report(1).state = NvlinkState::Degraded;
  report(2).state = NvlinkState::Unhealthy;
  report(4) = {.state = NvlinkState::Unregistered};
  report(5) = {.state = NvlinkState::Split};
  EXPECT_EQ(scan(), whole);
  EXPECT_THAT(findings(), ElementsAre("nvlink_degraded n1", "nvlink_unhealthy n2",
                                      "nvlink_unregistered n4", "nvlink_gpus_disagree n5"));
  EXPECT_EQ(health("n1"), Health::Slow);
  EXPECT_EQ(health("n3"), Health::Ok);
  EXPECT_EQ(health("n4"), Health::Down);
}

TEST_F(TwoRacks, ATrayThatDoesNotAnswerKeepsItsPlaceAndIsNotSick) {
  scan();
  report(2) = {.detail = "nvidia-smi did not answer"};
  EXPECT_EQ(scan(), whole);
  EXPECT_THAT(findings(), IsEmpty());
}

TEST_F(TwoRacks, ATrayThatIsPoweredDownFollowsItsRackToANewId) {
  scan();
  power_off_node(made.fabric, "n1");
  report(2).domain = report(3).domain = "new.1";
  EXPECT_EQ(scan(), whole);
  EXPECT_THAT(findings(), ElementsAre("absent_node n1"));
}

TEST_F(TwoRacks, ALoneTrayIsFoundByItsChassisItsPastOrItsClusterUuid) {
  const std::string home = report(3).domain;
  for (const std::string& now : {std::string("other.1"), std::string()}) {
    map = {};
    report(3).domain = now;
    scan();
    EXPECT_THAT(findings(), ElementsAre("nvlink_left_domain n3")) << now;
  }
  for (Inventory& inventory : made.inventories) inventory.nvlink.chassis.clear();
  map = {};
  report(3).domain = home + "9";
  scan();
  EXPECT_THAT(findings(), ElementsAre("nvlink_left_domain n3"));

  report(3).domain = home;
  EXPECT_EQ(scan().at("nvl0"), whole.at("nvl0"));
  EXPECT_THAT(findings(), IsEmpty());
  report(3).domain = "other.1";
  for (int sweep = 0; sweep < 3; ++sweep) {
    scan();
    EXPECT_THAT(findings(), ElementsAre("nvlink_left_domain n3")) << sweep;
  }
}

TEST_F(TwoRacks, ARackThatIsPartitionedOnPurposeHasNoFinding) {
  for (Inventory& inventory : made.inventories) inventory.nvlink.chassis = "one";
  EXPECT_EQ(scan(), whole);
  EXPECT_THAT(findings(), IsEmpty());
}

TEST_F(TwoRacks, NamesOutlastTheRacksBeforeThem) {
  scan();
  const RailMap first = map;
  for (const std::size_t tray : {1, 2, 3}) report(tray) = {.state = NvlinkState::Sound};
  EXPECT_EQ(scan(), (Racks{{"nvl1", {"n4", "n5", "n6"}}}));
  EXPECT_EQ(std::ranges::count(diff_maps(first, map), "domain_changed", &Change::kind), 3);
}

}  // namespace
}  // namespace railyard::testing
