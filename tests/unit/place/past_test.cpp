// Requeued jobs, and nodes whose faults keep returning, against exhaustive search.

#include "topo/place/selection.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "tests/support/clusters.h"
#include "topo/place/waiting.h"

namespace railyard::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::Not;

std::vector<NodeId> node_ids(std::initializer_list<std::uint32_t> numbers) {
  std::vector<NodeId> nodes;
  for (const std::uint32_t number : numbers) nodes.push_back(NodeId{number});
  return nodes;
}

void convict(RailMap& map, std::uint32_t node, std::uint32_t rail = 0) {
  map.nodes[node].ports[rail].hca = "bad";
  map.findings.push_back({.kind = FindingKind::RecurringFault,
                          .node = map.nodes[node].name,
                          .hca = "bad",
                          .episodes = {1, 2, 3}});
}

/// The least `score` of any `count` usable nodes.
template <typename Score>
auto least_score(std::span<const NodeState> states, std::uint32_t count, const Score& score) {
  std::optional<decltype(score({}))> least;
  for (std::uint32_t set = 0; set < 1U << states.size(); ++set) {
    if (std::cmp_not_equal(std::popcount(set), count)) continue;
    std::vector<NodeId> nodes;
    for_each_bit(set, [&](std::uint32_t node) {
      if (states[node].usable) nodes.push_back(NodeId{node});
    });
    if (nodes.size() == count && (!least || score(nodes) < *least)) least = score(nodes);
  }
  return least;
}

/// A job that ran on random nodes, some of which are now gone, like some others.
struct Requeue {
  explicit Requeue(std::uint32_t seed)
      : random(seed), map(tree_map(random_pods(random, 6 + random() % 7), 2)) {
    states = idle_states(map, 2);
    for (std::uint32_t node = 0; node < states.size(); ++node) {
      states[node].usable = random() % 6 != 0;
      if (random() % 5 < 2) last_run.push_back(NodeId{node});
    }
    request = job(std::max<std::uint32_t>(last_run.size(), 1));
    request.last_run = last_run;
  }

  std::int64_t newcomers(std::span<const NodeId> nodes) const {
    return std::ranges::count_if(
        nodes, [&](NodeId node) { return std::ranges::count(last_run, node) == 0; });
  }

  std::mt19937 random;
  RailMap map;
  std::vector<NodeState> states;
  std::vector<NodeId> last_run;
  Request request;
};

std::int64_t in_millionths(double hops) { return std::llround(1e6 * hops); }

TEST(Requeued, KeepsTheMostNodesThatTheFewestHopsAllow) {
  for (std::uint32_t seed = 0; seed < 1500; ++seed) {
    const Requeue c(seed);
    const Oracle oracle(c.map);
    const auto score = [&](const std::vector<NodeId>& nodes) {
      return std::pair(nodes.size() < 2 ? 0 : in_millionths(oracle.pair_hops(nodes)),
                       c.newcomers(nodes));
    };
    const auto least = least_score(c.states, c.request.min_nodes, score);
    const Placement placement = placed(c.map, c.request, c.states);
    ASSERT_EQ(placement.nodes.empty(), !least) << seed;
    if (least) {
      ASSERT_EQ(score(placement.nodes), *least) << seed;
    }
  }
}

TEST(Requeued, KeepsTheMostNodesThatTheFewestRacksAllow) {
  for (std::uint32_t seed = 0; seed < 600; ++seed) {
    Requeue c(seed);
    for (const Group& group : c.map.groups) {
      for (const NodeId node : group.nodes)
        c.map.nodes[index_of(node)].domain = static_cast<DomainId>(c.map.domains.size());
      c.map.domains.emplace_back();
    }
    const Oracle oracle(c.map);
    const auto score = [&](const std::vector<NodeId>& nodes) {
      std::map<GroupId, int> pieces;
      int squares = 0;
      for (const NodeId node : nodes) squares += 2 * pieces[c.map.at(node).group]++ + 1;
      return std::tuple(pieces.size(), squares,
                        nodes.size() < 2 ? 0 : in_millionths(oracle.pair_hops(nodes)),
                        c.newcomers(nodes));
    };
    const auto least = least_score(c.states, c.request.min_nodes, score);
    if (least) {
      ASSERT_EQ(score(placed(c.map, c.request, c.states).nodes), *least) << seed;
    }
  }
}

TEST(Requeued, IsNeverWorseOffThanANewJob) {
  for (std::uint32_t seed = 0; seed < 1500; ++seed) {
    Requeue c(seed);
    for (std::uint32_t node = 0; node < c.states.size(); ++node) {
      c.states[node].weight = c.random() % 4 == 0 ? 7 : 1;
      if (c.random() % 8 == 0) c.map.nodes[node].ports[c.random() % 2].health = Health::Slow;
      if (c.random() % 4 != 0) continue;
      c.states[node].free_gpus = 1 + c.random() % 2;
      c.states[node].busy_until = 100;
    }
    c.request.gpus_per_node = 1 + c.random() % 2;
    c.request.segment = 1 + c.random() % 4 / 3;
    Request fresh = c.request;
    fresh.last_run = {};
    const Placement before = placed(c.map, fresh, c.states);
    const Placement after = placed(c.map, c.request, c.states);
    const auto score = [&](const Placement& each) {
      std::uint32_t weight = 0;
      for (const NodeId node : each.nodes) weight += c.states[index_of(node)].weight;
      return std::tuple(weight, each.cost.unhealthy_nodes, !each.cost.aligned,
                        in_millionths(each.cost.pair_hops));
    };
    ASSERT_EQ(after.nodes.size(), before.nodes.size()) << seed;
    ASSERT_LE(score(after), score(before)) << seed;
    ASSERT_LE(after.cost.slowdown, before.cost.slowdown + 1e-9) << seed;
  }
}

class FourGroups : public ::testing::Test {
 protected:
  std::vector<std::uint32_t> again(std::initializer_list<std::uint32_t> ran_on,
                                   std::uint32_t gpus = kAllGpus) const {
    const std::vector<NodeId> last_run = node_ids(ran_on);
    Request request = job(last_run.size(), gpus);
    request.last_run = last_run;
    return numbers(placed(map, request, states));
  }
  void take(std::initializer_list<std::uint32_t> nodes, Seconds until = 100) {
    for (const std::uint32_t node : nodes) {
      states[node].usable = false;
      states[node].free_gpus = 0;
      states[node].busy_until = until;
    }
  }

  RailMap map = tree_map({{4, 4, 4, 4}});
  std::vector<NodeState> states = idle_states(map);
};

TEST_F(FourGroups, ALostNodeIsReplacedFromItsOwnGroup) {
  // The third group has the least to spare, and so would suit a new job best.
  take({7, 8, 9, 10});
  EXPECT_THAT(again({7}), ElementsAre(4));
  EXPECT_THAT(again({7, 12, 13, 14, 15}), ElementsAre(4, 12, 13, 14, 15));
}

TEST_F(FourGroups, ANodeWhoseRailHasGoneBadIsNoSurvivor) {
  map.nodes[9].ports[3].health = Health::Errors;
  EXPECT_THAT(again({9, 10, 11}), ElementsAre(8, 10, 11));
}

TEST_F(FourGroups, NorIsOneWhoseFaultsKeepReturning) {
  convict(map, 9);
  EXPECT_THAT(again({9, 10, 11}), ElementsAre(8, 10, 11));
}

TEST_F(FourGroups, APartNodeJobBreaksIntoNoIdleNodeToReturn) {
  EXPECT_THAT(again({10, 11}, 4), ElementsAre(10, 11));
  for (const std::uint32_t node : {0, 1}) {
    states[node].free_gpus = 0xf0;
    states[node].busy_until = 100;
  }
  EXPECT_THAT(again({10, 11}, 4), ElementsAre(0, 1));
}

TEST(Suspects, AJobTakesAsFewAsItCanAndThenTheFewestHops) {
  for (std::uint32_t seed = 0; seed < 600; ++seed) {
    Requeue c(seed);
    std::set<NodeId> suspects;
    for (std::uint32_t node = 0; node < c.states.size(); ++node) {
      if (c.random() % 5 != 0) continue;
      convict(c.map, node);
      suspects.insert(NodeId{node});
    }
    const Request request = job(2 + c.random() % 5);
    const Oracle oracle(c.map);
    const auto score = [&](const std::vector<NodeId>& nodes) {
      return std::pair(
          std::ranges::count_if(nodes, [&](NodeId node) { return suspects.contains(node); }),
          in_millionths(oracle.pair_hops(nodes)));
    };
    const auto least = least_score(c.states, request.min_nodes, score);
    if (least) {
      ASSERT_EQ(score(placed(c.map, request, c.states).nodes), *least) << seed;
    }
  }
}

TEST_F(FourGroups, AOneNodeJobTakesASuspectFirst) {
  convict(map, 10);
  EXPECT_THAT(numbers(placed(map, job(1), states)), ElementsAre(10));
}

TEST_F(FourGroups, AnAvoidedSuspectIsNamed) {
  convict(map, 1, 5);
  EXPECT_THAT(placed(map, job(4), states).avoided,
              ElementsAre(Avoided{.node = NodeId{1}, .rail = RailId{5}, .recurring = true}));
}

TEST_F(FourGroups, ASuspectIsNotWorthASplitOverRacks) {
  map.domains.resize(4);
  for (Node& node : map.nodes) node.domain = static_cast<DomainId>(index_of(node.group));
  convict(map, 1);
  take({4, 8, 12});
  EXPECT_THAT(numbers(placed(map, job(4), states)), ElementsAre(0, 1, 2, 3));
}

TEST_F(FourGroups, NoJobWaitsToMakeUpForADetour) {
  convict(map, 1);
  take({4, 8, 12});
  const Placer placer(map);
  Request request = job(4);
  request.time_limit = 100000;
  const auto waits = [&] {
    const Placement available = placed(placer, request, states);
    EXPECT_THAT(numbers(available), Not(Contains(1)));
    EXPECT_GT(available.cost.pair_hops, 0);
    return plan_wait(placer, {.wait_factor = 1}, {}, {request, states}, available).has_value();
  };
  EXPECT_FALSE(waits());
  take({1});
  EXPECT_TRUE(waits());
}

TEST_F(FourGroups, AStrictJobMakesNoDetour) {
  convict(map, 1);
  Request request = job(4);
  request.hops_first = true;
  EXPECT_THAT(numbers(placed(map, request, states)), Not(Contains(1)));
  take({4, 8, 12});
  EXPECT_THAT(numbers(placed(map, request, states)), ElementsAre(0, 1, 2, 3));
}

TEST_F(FourGroups, OnlyAJobThatLeavesItsGroupAvoidsASuspectUplink) {
  Switch& leaf = map.switches[index_of(*map.groups[0].leaves[2])];
  leaf.name = "leaf";
  leaf.tier = 1;
  map.findings = {{.kind = FindingKind::RecurringFault,
                   .switch_name = "leaf",
                   .port = 9,
                   .episodes = {1, 2, 3}}};
  EXPECT_THAT(numbers(placed(map, job(4), states)), ElementsAre(0, 1, 2, 3));
  EXPECT_GE(numbers(placed(map, job(12), states)).front(), 4U);
}

}  // namespace
}  // namespace railyard::testing
