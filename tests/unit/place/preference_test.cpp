// The order of preference, case by case.

#include <gmock/gmock.h>

#include <array>

#include "tests/support/clusters.h"
#include "topo/base/bits.h"
#include "topo/place/objective.h"

namespace railyard::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr Seconds kHour = 3600;

/// Three groups of four nodes in one pod, and a job that asks for four hours.
class Preference : public ::testing::Test {
 protected:
  /// Gives `gpus` of the node to a job that ends in so many hours.
  void occupy(std::uint32_t node, GpuMask gpus = 0xff, Seconds hours = 4) {
    states[node].free_gpus &= ~gpus;
    states[node].usable = states[node].free_gpus != 0;
    states[node].busy_until = hours * kHour;
  }
  void keep_only(std::initializer_list<std::uint32_t> nodes) {
    for (NodeState& state : states) state.usable = false;
    for (const std::uint32_t node : nodes) states[node].usable = true;
  }
  Placement place(Request request) const {
    request.time_limit = 4 * kHour;
    return placed(map, request, states);
  }

  RailMap map = tree_map({{4, 4, 4}});
  std::vector<NodeState> states = idle_states(map);
};

TEST_F(Preference, TheSmallestFreeBlockThatFitsIsTaken) {
  occupy(4);
  occupy(8), occupy(9);
  EXPECT_THAT(numbers(place(job(2))), ElementsAre(10, 11));
  EXPECT_THAT(numbers(place(job(1))), ElementsAre(10));
  EXPECT_THAT(numbers(place(job(6))), ElementsAre(0, 1, 2, 3, 10, 11));
}

TEST_F(Preference, NodesThatAQueuedJobIsPlannedOnAreTakenOnlyToSaveHops) {
  occupy(4);
  occupy(8), occupy(9);
  states[10].planned = states[11].planned = true;
  EXPECT_THAT(numbers(place(job(1))), ElementsAre(5));
  EXPECT_THAT(numbers(place(job(2))), ElementsAre(5, 6));
  keep_only({0, 5, 10, 11});
  EXPECT_THAT(numbers(place(job(2))), ElementsAre(10, 11));
  keep_only({0, 1, 2, 3});
  states[0].planned = true;
  EXPECT_THAT(numbers(place(job(1))), ElementsAre(1));
  EXPECT_THAT(numbers(place(job(2))), ElementsAre(1, 2));
}

TEST_F(Preference, JobsThatEndTogetherGoSideBySide) {
  occupy(0, 0xff, 1), occupy(4, 0xff, 4), occupy(8, 0xff, 40);
  EXPECT_THAT(numbers(place(job(3))), ElementsAre(5, 6, 7));
  occupy(1, 1, 1), occupy(2, 1, 40), occupy(3, 1, 4);
  EXPECT_THAT(numbers(place(job(1, 1))), ElementsAre(3));
}

TEST_F(Preference, TiesGoToTheMostSpareUplinkCapacity) {
  map.switches[index_of(map.groups[0].leaves[2].value_or(SwitchId{}))].uplink_gbps /= 2;
  EXPECT_THAT(numbers(place(job(8))), ElementsAre(4, 5, 6, 7, 8, 9, 10, 11));
  occupy(0), occupy(4), occupy(8);
  states[4].loads_uplinks = true;
  EXPECT_THAT(numbers(place(job(3))), ElementsAre(9, 10, 11));
}

TEST_F(Preference, SmallJobsLeaveWholeNodesAndAlignedHalvesFree) {
  occupy(6, 0b0100'0000);
  const Placement one = place(job(1, 1));
  EXPECT_THAT(numbers(one), ElementsAre(6));
  EXPECT_THAT(one.gpus, ElementsAre(0b1000'0000));
  EXPECT_THAT(place(job(1, 2)).gpus, ElementsAre(0b0011'0000));
  occupy(7, 0b1000'0000);
  const Placement two = place(job(2, 2));
  EXPECT_THAT(numbers(two), ElementsAre(6, 7));
  EXPECT_THAT(two.gpus, Each(0b0011'0000));
}

TEST_F(Preference, AlignmentComesBeforeHops) {
  keep_only({0, 1, 4});
  occupy(0, 0x0f), occupy(1, 0xf0), occupy(4, 0x0f);
  const Placement placement = place(job(2, 4));
  EXPECT_THAT(numbers(placement), ElementsAre(0, 4));
  EXPECT_EQ(placement.rails, 0xf0);
  EXPECT_EQ(placement.cost.excess(), 1);
}

TEST_F(Preference, AJobThatCannotBeAlignedRunsWithMostNodesAlike) {
  keep_only({0, 1, 2});
  occupy(0, 0b0011'1100), occupy(1, 0b0011'1111), occupy(2, 0b1111'0011);
  const Placement placement = place(job(3, 2));
  EXPECT_THAT(placement.gpus, ElementsAre(0b1100'0000, 0b1100'0000, 0b0000'1100));
  EXPECT_FALSE(placement.cost.aligned);
}

TEST_F(Preference, AlignmentFollowsAffinityAndCablingNotIndices) {
  keep_only({0, 1, 2});
  occupy(0, 0b1111'1110);
  for (std::uint8_t gpu = 0; gpu < 8; ++gpu) map.nodes[1].gpu_ports.emplace_back(RailId(7 - gpu));
  cross(map, 2, 0, 3);
  const Placement placement = place(job(3, 1));
  EXPECT_THAT(placement.gpus, ElementsAre(bit_at(0), bit_at(7), bit_at(3)));
  EXPECT_TRUE(is_ideal(placement.cost));
  EXPECT_EQ(placement.rails, 1);
}

TEST_F(Preference, GpusThatShareAnHcaAreInterchangeable) {
  map = tree_map({{2}}, 4);
  states = idle_states(map);
  occupy(0, 0b1101'1011), occupy(1, 0b1110'0101);
  const Placement placement = place(job(2, 2));
  EXPECT_THAT(placement.gpus, ElementsAre(0b0010'0100, 0b0001'1000));
  EXPECT_EQ(placement.rails, 0b0110);
  EXPECT_TRUE(placement.cost.aligned);
}

TEST_F(Preference, SixteenGpuNodesAlignOnScatteredRails) {
  map = tree_map({{3}}, 16);
  states = idle_states(map, 16);
  occupy(0, ~GpuMask{0x9249 | 0x0006}), occupy(1, ~GpuMask{0x9249 | 0x0c00});
  EXPECT_THAT(place(job(3, 6)).gpus, ElementsAre(0x9249, 0x9249, 0x9249));
}

TEST_F(Preference, GpusStayInOneNvlinkIsland) {
  const std::array<GpuMask, 2> islands{0b0101'0101, 0b1010'1010};
  for (NodeState& state : states) state.nvlink_islands = islands;
  keep_only({0, 1});
  occupy(0, 1);
  EXPECT_THAT(place(job(2, 4)).gpus, ElementsAre(islands[1], islands[1]));
  EXPECT_THAT(place(job(1, 4)).gpus, ElementsAre(islands[1]));
  EXPECT_TRUE(place(job(2, 6)).cost.within_nvlink);
  occupy(0, 2);
  EXPECT_FALSE(place(job(2, 4)).cost.within_nvlink);
}

TEST_F(Preference, AnUnhealthyRailIsAvoidedAtAnyCostInHops) {
  keep_only({0, 1, 4});
  map.nodes[1].ports[5].health = Health::Slow;
  const Placement placement = place(job(2));
  EXPECT_THAT(numbers(placement), ElementsAre(0, 4));
  EXPECT_THAT(placement.avoided, ElementsAre(Avoided{NodeId{1}, RailId{5}, Health::Slow}));
  EXPECT_EQ(place(job(3)).cost.unhealthy_nodes, 1);
  EXPECT_THAT(place(job(3)).avoided, IsEmpty());
  EXPECT_THAT(numbers(place({.min_nodes = 2, .max_nodes = 3})), ElementsAre(0, 4));
}

TEST_F(Preference, APartNodeJobUsesTheHealthyRailsOfAnUnhealthyNode) {
  keep_only({0, 1, 4});
  map.nodes[1].ports[1].health = Health::Dead;
  const Placement placement = place(job(2, 4));
  EXPECT_THAT(numbers(placement), ElementsAre(0, 1));
  EXPECT_THAT(placement.gpus, Each(0xf0));
  EXPECT_TRUE(is_ideal(placement.cost));
}

TEST_F(Preference, HealthComesBeforeAlignment) {
  keep_only({0, 1});
  occupy(0, 0b1111'1100), occupy(1, 0b1111'1010);
  map.nodes[0].ports[0].health = Health::Errors;
  const Placement placement = place(job(2, 1));
  EXPECT_EQ(placement.gpus[0], 0b10);
  EXPECT_EQ(placement.cost.unhealthy_nodes, 0);
}

TEST_F(Preference, OneNodeJobsTakeUnhealthyNodesAndRailsFirstButNotAgainstWeights) {
  occupy(0, 1);
  map.nodes[9].ports[6].health = Health::Down;
  EXPECT_THAT(numbers(place(job(1, 1))), ElementsAre(9));
  EXPECT_THAT(place(job(1, 2)).gpus, ElementsAre(0b1100'0000));
  states[9].weight = 1;
  EXPECT_THAT(numbers(place(job(1, 1))), ElementsAre(0));
}

TEST_F(Preference, AvoidedNodesOfTheJobsOwnGroupComeFirst) {
  map = tree_map({{30, 4}});
  states = idle_states(map);
  for (std::uint32_t node = 0; node < 30; ++node) map.nodes[node].ports[0].health = Health::Dead;
  cross(map, 33, 2, 3);
  const Placement placement = place(job(3));
  EXPECT_EQ(placement.avoided_count, 31);
  ASSERT_EQ(placement.avoided.size(), kMaxAvoided);
  EXPECT_EQ(placement.avoided[0], (Avoided{NodeId{33}, RailId{2}, Health::Ok}));
}

TEST_F(Preference, NoJobSpansIslands) {
  map.groups[2].island = 1;
  occupy(0), occupy(1), occupy(4), occupy(5), occupy(6);
  EXPECT_THAT(numbers(place(job(4))), ElementsAre(8, 9, 10, 11));
  EXPECT_THAT(place(job(5)).nodes, IsEmpty());
  EXPECT_THAT(numbers(place({.min_nodes = 2, .max_nodes = 9})), ElementsAre(8, 9, 10, 11));
  const std::array required{NodeId{2}, NodeId{8}};
  EXPECT_THAT(place({.min_nodes = 2, .max_nodes = 2, .required = required}).nodes, IsEmpty());
}

TEST_F(Preference, ASwitchLimitComesBeforeHopsButNeverStopsAJob) {
  map = tree_map({{4, 1, 1}, {3}});
  states = idle_states(map);
  EXPECT_EQ(place(job(6)).cost.groups, 3);
  Request request = job(6);
  request.max_groups = 2;
  EXPECT_EQ(place(request).cost.groups, 2);
  request.max_groups = 1;
  EXPECT_THAT(numbers(place(request)), ElementsAre(0, 1, 2, 3, 4, 5));
}

TEST_F(Preference, AJobWithoutGpusGetsNoneAndCountsEveryRail) {
  occupy(0, 0x7f);
  const Placement placement = place(job(12, 0));
  EXPECT_THAT(placement.gpus, Each(0));
  EXPECT_EQ(placement.rails, 0xff);
}

TEST_F(Preference, ScoringKeepsEachNodesGpusThroughRanking) {
  Placement placement{.nodes = {NodeId{4}, NodeId{0}, NodeId{5}, NodeId{1}}, .gpus = {1, 2, 4, 8}};
  Placer placer(map);
  EXPECT_EQ(placer.cost_in_order({{}, states}, {.nodes = placement.nodes, .rails = 0xff}).ring_hops,
            1);
  placement = placer.score({{}, states}, placement);
  EXPECT_THAT(placement.nodes, ElementsAre(NodeId{0}, NodeId{1}, NodeId{4}, NodeId{5}));
  EXPECT_THAT(placement.gpus, ElementsAre(2, 8, 1, 4));
  EXPECT_EQ(placement.cost.ring_hops, 0.5);
  EXPECT_DOUBLE_EQ(placement.cost.excess(), 4.0 / 6);
  EXPECT_FALSE(placement.cost.aligned);
}

}  // namespace
}  // namespace railyard::testing
