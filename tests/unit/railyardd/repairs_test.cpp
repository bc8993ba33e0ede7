// What railyardd makes of repairs, and of the states of Slurm's nodes.
#include <gmock/gmock.h>

#include "daemon/railyardd/records.h"
#include "tests/support/maps.h"

namespace railyard {
namespace {

class Repairs : public ::testing::Test {
 protected:
  /// How many cables a sweep at that time forgets, after a restart of the daemon.
  std::size_t forgotten_at(std::int64_t now) {
    Cabling fabric = generate({.groups = 2, .nodes_per_group = 2}).fabric;
    record_scan(memory.cables, fabric, now, {}, {});
    memory = parse_memory(to_memory_text(memory), "memory");
    const std::size_t before = memory.cables.size();
    activity.take_repairs(config, marks, &map, memory, now);
    return before - memory.cables.size();
  }

  Circumstance activity_at(std::uint32_t node) const {
    return activity.at(map, {.node = map.nodes[node].name}, {.nodes = {NodeId{node}}});
  }

  Config config;
  const Marks marks{.revision = 7,
                    .repairs = {{.node = "n2", .revision = 7, .remark = {.at = 1000}}}};
  RailMap map = testing::generated_map({.groups = 2, .nodes_per_group = 2});
  SweepHistory memory;
  SiteActivity activity;
};

TEST_F(Repairs, OnAScannedFabricOnlyTheNextSweepForgetsTheCables) {
  EXPECT_EQ(forgotten_at(1000), 8U);
  EXPECT_EQ(activity_at(1), Circumstance::Maintenance);
  EXPECT_EQ(forgotten_at(1000), 0U);
  EXPECT_EQ(activity_at(1), Circumstance::Unknown);
}

TEST_F(Repairs, OnEthernetTheyAreForgottenUntilANewInventoryIsDue) {
  map.switches.front().ethernet = true;
  EXPECT_EQ(forgotten_at(1010), 8U);
  EXPECT_EQ(forgotten_at(1300), 8U);
  EXPECT_EQ(forgotten_at(1500), 0U);
}

TEST_F(Repairs, ARebootThatSlurmOrdersIsMaintenanceEvenUnderAJob) {
  activity.follow_nodes(std::vector<SlurmNode>{{.name = "n1", .state = "allocated+not_responding"},
                                               {.name = "n2", .state = "mixed+powering_up"},
                                               {.name = "n3", .state = "idle+drain"}});
  EXPECT_EQ(activity_at(0), Circumstance::Jobs);
  EXPECT_EQ(activity_at(1), Circumstance::Maintenance);
  EXPECT_EQ(activity_at(2), Circumstance::Unknown);
}

}  // namespace
}  // namespace railyard
