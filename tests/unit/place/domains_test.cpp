// Placement on NVLink domains, and seeded comparisons with exhaustive search.

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "tests/support/clusters.h"
#include "topo/place/objective.h"
#include "topo/place/waiting.h"

namespace railyard::testing {
namespace {

using ::testing::ElementsAre;
using Pieces = std::map<std::size_t, std::uint32_t>;

/// Each so many consecutive nodes share a domain. Any that are left over have none.
RailMap racked_map(const Pods& pods, const std::vector<std::uint32_t>& racks) {
  RailMap map = tree_map(pods, 4);
  std::size_t node = 0;
  for (const std::uint32_t size : racks) {
    for (std::uint32_t i = 0; i < size; ++i) {
      map.nodes[node++].domain = static_cast<DomainId>(map.domains.size());
    }
    map.domains.push_back({"nvl" + std::to_string(map.domains.size())});
  }
  return map;
}

Pieces pieces_of(const RailMap& map, std::span<const NodeId> nodes) {
  Pieces pieces;
  for (const NodeId node : nodes) ++pieces[index_of(map.at(node).domain.value_or(DomainId{99}))];
  return pieces;
}

class FourRacks : public ::testing::Test {
 protected:
  /// Leaves so many trays of each rack idle, and has the others busy until `until`.
  void leave_idle(const std::vector<std::uint32_t>& idle, Seconds until = 1000) {
    for (std::uint32_t node = 0; node < states.size(); ++node) {
      if (node % 18 < idle[node / 18]) continue;
      states[node].usable = false;
      states[node].free_gpus = 0;
      states[node].busy_until = until;
    }
  }
  Pieces pieces(const Request& request) const {
    return pieces_of(map, placed(map, request, states).nodes);
  }

  RailMap map = racked_map({{18, 18}, {18, 18}}, {18, 18, 18, 18});
  std::vector<NodeState> states = idle_states(map, 4);
};

TEST_F(FourRacks, TwentyNodesAreTenAndTenInOnePod) {
  const Placement placement = placed(map, job(20), states);
  EXPECT_EQ(pieces_of(map, placement.nodes), (Pieces{{0, 10}, {1, 10}}));
  EXPECT_EQ(placement.cost.domains, 2);
  EXPECT_TRUE(is_ideal(placement.cost));
}

TEST_F(FourRacks, TheSplitIsAsEvenAsTheFreeNodesAllow) {
  leave_idle({18, 3, 7, 1});
  EXPECT_EQ(pieces(job(20)), (Pieces{{0, 13}, {2, 7}}));
}

TEST_F(FourRacks, SmallJobsGoToTheMostBrokenRackThatHoldsThem) {
  map = racked_map({{72}}, {18, 18, 18, 18});
  leave_idle({18, 9, 5, 3});
  EXPECT_EQ(pieces(job(4)), (Pieces{{2, 4}}));
  EXPECT_EQ(pieces(job(1)), (Pieces{{3, 1}}));
  EXPECT_EQ(pieces(job(1, 1)), (Pieces{{3, 1}}));
}

TEST_F(FourRacks, OneDomainCountsForMoreThanHops) {
  map = racked_map({{27}, {45}}, {18, 18, 18, 18});
  leave_idle({10, 18, 10, 10});
  const Placement placement = placed(map, job(12), states);
  EXPECT_EQ(pieces_of(map, placement.nodes), (Pieces{{1, 12}}));
  EXPECT_GT(placement.cost.pair_hops, 1);
}

TEST_F(FourRacks, OneDomainCountsForMoreThanAlignment) {
  leave_idle({2, 1, 0, 0});
  states[0].free_gpus = states[18].free_gpus = 0b0011;
  states[1].free_gpus = 0b1100;
  EXPECT_THAT(numbers(placed(map, job(2, 2), states)), ElementsAre(0, 1));
}

TEST_F(FourRacks, SegmentsStayInsideDomainsOrTheJobIsNotPlaced) {
  map = racked_map({{72}}, {18, 18, 18, 18});
  Request request = job(24);
  request.segment = 12;
  leave_idle({17, 11, 11, 12});
  EXPECT_EQ(pieces(request), (Pieces{{0, 12}, {3, 12}}));
  leave_idle({17, 11, 11, 11});
  EXPECT_EQ(pieces(request), Pieces{});
}

TEST_F(FourRacks, ALayoutsExpertGroupsAreSegmentsWhereARackCanHoldThem) {
  const Placer placer(map);
  for (const auto& [text, segment] : {std::pair("ep=32,dp=4", 8U), {"ep=128", 1U}}) {
    const ParallelLayout layout = parse_layout(text);
    Request request = job(32);
    request.layout = &layout;
    EXPECT_EQ(placer.segment_of({request, states}), segment);
  }
}

TEST_F(FourRacks, ALayoutsSegmentsGiveWayWhereNoFreeRackHoldsThem) {
  leave_idle({17, 17, 0, 0});
  const ParallelLayout layout = parse_layout("tp=72");
  Request request = job(18);
  request.layout = &layout;
  ASSERT_EQ(Placer(map).segment_of({request, states}), 18);
  EXPECT_EQ(pieces(request), (Pieces{{0, 9}, {1, 9}}));
}

TEST_F(FourRacks, SickNvlinkIsAvoidedAndNamed) {
  map.nodes[0].nvlink = Health::Slow;
  leave_idle({5, 0, 0, 0});
  const Placement placement = placed(map, job(4), states);
  EXPECT_THAT(numbers(placement), ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(placement.avoided,
              ElementsAre(Avoided{.node = NodeId{0}, .health = Health::Slow, .nvlink = true}));
  EXPECT_EQ(placed(map, job(5), states).cost.unhealthy_nodes, 1);
}

TEST_F(FourRacks, OnlyAJobThatNeedsNoNvlinkIsSentToASickTray) {
  map.nodes[3].nvlink = Health::Slow;
  EXPECT_THAT(numbers(placed(map, job(1, 1), states)), ElementsAre(3));
  EXPECT_NE(numbers(placed(map, job(1, 2), states)).front(), 3);
  map.nodes[3].nvlink = Health::Down;
  EXPECT_NE(numbers(placed(map, job(1, 1), states)).front(), 3);
}

TEST_F(FourRacks, TraysAndOtherNodesAreMixedOnlyWhereNeitherWillDo) {
  map = racked_map({{72}}, {18, 18});
  leave_idle({3, 3, 7, 0});
  EXPECT_EQ(pieces(job(6)), (Pieces{{0, 3}, {1, 3}}));
  EXPECT_EQ(pieces(job(7)), (Pieces{{99, 7}}));
  EXPECT_EQ(pieces(job(3, 0)), (Pieces{{99, 3}}));
  const Placement mixed = placed(map, job(9), states);
  EXPECT_EQ(mixed.nodes.size(), 9);
  EXPECT_EQ(mixed.cost.domains, 0);
}

TEST_F(FourRacks, AJobWaitsForOneDomainEvenWithNoHopsToGain) {
  map = racked_map({{72}}, {18, 18, 18, 18});
  leave_idle({6, 6, 0, 0}, 600);
  for (NodeState& state : states) state.eligible = true;
  Request request = job(8);
  request.time_limit = 36'000;
  Placer placer(map);
  Placement now = placed(placer, request, states);
  ASSERT_FALSE(now.nodes.empty());
  EXPECT_EQ(std::pair(now.cost.domains, now.cost.ideal_domains), std::pair(2U, 1U));
  const Wait wait = plan_wait(placer, {}, {}, {request, states}, now).value_or(Wait{});
  EXPECT_EQ(wait.awaited.cost.domains, 1);
}

TEST_F(FourRacks, TheIdealIsThatOfTheNodesThatTheJobMayUse) {
  leave_idle({6, 6, 0, 0});
  Placer placer(map);
  Placement placement = placed(placer, job(12), states);
  ASSERT_FALSE(placement.nodes.empty());
  EXPECT_FALSE(is_ideal(placement.cost));
  placement.cost = placer.cost_among({job(12), states}, std::vector(placement.nodes), placement);
  EXPECT_TRUE(is_ideal(placement.cost));
}

/// Domains are dealt out at random, or follow the cabling but not the groups.
RailMap random_racks(std::mt19937& random) {
  RailMap map = tree_map(random_pods(random, 8 + random() % 5), 2);
  map.domains.resize(2 + random() % 3);
  const bool scattered = random() % 3 == 0;
  for (std::size_t node = 0; node < map.nodes.size(); ++node) {
    const std::size_t in_order = node * map.domains.size() / map.nodes.size();
    map.nodes[node].domain =
        static_cast<DomainId>(scattered ? random() % map.domains.size() : in_order);
  }
  return map;
}

std::size_t most_groups_of_a_domain(const RailMap& map) {
  std::map<std::optional<DomainId>, std::set<GroupId>> groups;
  std::size_t most = 0;
  for (const Node& node : map.nodes) {
    groups[node.domain].insert(node.group);
    most = std::max(most, groups[node.domain].size());
  }
  return most;
}

// The fewest hops are promised only where no domain lies in more than three groups.
TEST(Domains, TheFewestThenTheMostEvenThenTheFewestHopsEqualExhaustiveSearch) {
  std::size_t compared = 0;
  for (std::uint32_t seed = 0; seed < 1000; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const RailMap map = random_racks(random);
    std::vector<NodeState> states = idle_states(map, 2);
    for (NodeState& state : states) state.usable = random() % 5 != 0;
    Request request = job(2 + random() % (states.size() - 2));
    request.segment = request.min_nodes % 2 == 0 && random() % 3 == 0 ? 2 : 1;
    std::vector<NodeId> required;
    if (const std::uint32_t node = random() % 40; node < states.size() && states[node].usable) {
      required.push_back(NodeId{node});
    }
    request.required = required;

    using Rank = std::pair<std::size_t, std::uint32_t>;
    constexpr Rank kUnfit{99, 0};
    const auto rank_of = [&](std::span<const NodeId> nodes) {
      if (!required.empty() && std::ranges::count(nodes, required[0]) == 0) return kUnfit;
      Rank rank;
      for (const auto& piece : pieces_of(map, nodes)) {
        if (piece.second % request.segment != 0) return kUnfit;
        rank = {rank.first + 1, rank.second + piece.second * piece.second};
      }
      return rank;
    };
    const Oracle oracle(map);
    Rank best = kUnfit;
    oracle.least_pair_hops(states, request.min_nodes, [&](std::span<const NodeId> nodes) {
      best = std::min(best, rank_of(nodes));
      return false;
    });
    const Placement placement = placed(map, request, states);
    ASSERT_EQ(placement.nodes.size(), best == kUnfit ? 0 : request.min_nodes);
    if (best == kUnfit) continue;
    EXPECT_EQ(rank_of(placement.nodes), best);
    EXPECT_EQ(placement.cost.domains, best.first);
    const auto is_best = [&](std::span<const NodeId> nodes) { return rank_of(nodes) == best; };
    EXPECT_NEAR(placement.cost.pair_hops, oracle.pair_hops(placement.nodes), 1e-9);
    if (most_groups_of_a_domain(map) <= 3) {
      ++compared;
      EXPECT_NEAR(placement.cost.pair_hops,
                  oracle.least_pair_hops(states, request.min_nodes, is_best), 1e-9);
    }
    EXPECT_NEAR(placement.cost.ring_hops, oracle.ring_hops(placement.nodes), 1e-9);
    std::size_t changes = 0;
    for (std::size_t rank = 1; rank < placement.nodes.size(); ++rank) {
      changes += map.at(placement.nodes[rank]).domain != map.at(placement.nodes[rank - 1]).domain;
    }
    EXPECT_EQ(changes + 1, best.first);
  }
  EXPECT_GT(compared, 500);
}

TEST(Domains, OnAnIdleClusterEveryJobIsIdeal) {
  const RailMap map = racked_map(Pods(3, {32, 32, 32, 12}), std::vector<std::uint32_t>(18, 18));
  const std::vector<NodeState> states = idle_states(map, 4);
  Placer placer(map);
  Placement placement;
  for (std::uint32_t nodes = 1; nodes <= states.size(); nodes += 5) {
    placement = placed(placer, job(nodes), states);
    ASSERT_FALSE(placement.nodes.empty());
    EXPECT_EQ(placement.cost.domains, (nodes + 17) / 18);
    EXPECT_TRUE(is_ideal(placement.cost)) << nodes;
  }
}

TEST(Domains, AJobOfVeryManyRacksFillsThePodsWithTheMostRoom) {
  // Four pods of 40 racks of 4. Pods 0 and 2 each have a busy rack, and pod 3 a busy tray.
  const std::vector<std::uint32_t> pod(40, 4);
  const RailMap map = racked_map({pod, pod, pod, pod}, std::vector<std::uint32_t>(160, 4));
  std::vector<NodeState> states = idle_states(map, 4);
  for (const std::uint32_t node : {0, 1, 2, 3, 320, 321, 322, 323, 639})
    states[node].usable = false;
  const auto by_pod = [&](const Request& request) {
    const Placement placement = placed(map, request, states);
    EXPECT_EQ(placement.cost.domains, 80);
    std::vector<std::uint32_t> nodes(4);
    for (const NodeId node : placement.nodes) ++nodes[index_of(node) / 160];
    return nodes;
  };
  EXPECT_THAT(by_pod(job(319)), ElementsAre(0, 160, 0, 159));
  Request request = job(320);
  const std::vector<NodeId> required{NodeId{400}};
  request.required = required;
  const std::vector<std::uint32_t> nodes = by_pod(request);
  EXPECT_EQ(nodes[1], 160);
  EXPECT_EQ(nodes[2], 156);
}

TEST(Domains, AJobOfVeryManyRacksTakesWholeGroupsFirst) {
  // 48 groups of four racks of 2. The first 31 have one idle rack each.
  const RailMap map =
      racked_map({std::vector<std::uint32_t>(48, 8)}, std::vector<std::uint32_t>(192, 2));
  std::vector<NodeState> states = idle_states(map, 4);
  for (std::uint32_t node = 0; node < 31 * 8; ++node) states[node].usable = node % 8 < 2;
  const Placement placement = placed(map, job(130), states);
  EXPECT_EQ(placement.cost.groups, 17);
  EXPECT_TRUE(is_ideal(placement.cost));
}

TEST_F(FourRacks, ASplitCostsByItsSmallestPiece) {
  const auto loss = [&](const std::vector<std::uint32_t>& idle) {
    states = idle_states(map, 4);
    leave_idle(idle);
    return placed(map, job(18), states).cost.loss.nvlink;
  };
  EXPECT_EQ(loss({18, 0, 0, 0}), 0);
  EXPECT_DOUBLE_EQ(loss({9, 9, 0, 0}), 0.6 / 9);
  EXPECT_DOUBLE_EQ(loss({6, 6, 6, 0}), 0.6 / 6);
  EXPECT_DOUBLE_EQ(loss({17, 1, 0, 0}), 0.6);
}

TEST_F(FourRacks, ASplitAllToAllCostsByThePeersThatAreOutside) {
  leave_idle({6, 2, 0, 0});
  const ParallelLayout layout = parse_layout("ep=32");
  Request request = job(8);
  request.layout = &layout;
  EXPECT_DOUBLE_EQ(placed(map, request, states).cost.loss.nvlink, 0.6 * 6 / 7);
}

TEST_F(FourRacks, ADeadPortInEachRackDoesNotSplitAJobThatFitsInOne) {
  for (std::size_t rack = 0; rack < 4; ++rack) map.nodes[18 * rack].ports[1].health = Health::Down;
  const Placement placement = placed(map, job(18), states);
  EXPECT_EQ(placement.cost.domains, 1);
  EXPECT_EQ(placement.cost.slowdown, 1);
  EXPECT_TRUE(is_ideal(placement.cost));
}

TEST_F(FourRacks, ADayLongJobWaitsFortyMinutesForOneRackInPlaceOfThreeButNotThreeHours) {
  for (const auto& [minutes, waits] : {std::pair(40, true), {180, false}}) {
    states = idle_states(map, 4);
    leave_idle({6, 6, 6, 0}, 60 * minutes);
    Request request = job(18);
    request.time_limit = 24 * 3600;
    const Placer placer(map);
    const Placement now = placed(placer, request, states);
    EXPECT_EQ(plan_wait(placer, {}, {}, {request, states}, now).has_value(), waits) << minutes;
  }
}

}  // namespace
}  // namespace railyard::testing
