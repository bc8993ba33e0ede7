// Parallel layouts against brute force.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "tests/support/clusters.h"
#include "topo/place/objective.h"
#include "topo/place/waiting.h"

namespace railyard::testing {
namespace {

/// Of some groups of nodes, how many are not on one set of leaves, and how many not in one pod.
using Splits = std::pair<std::uint32_t, std::uint32_t>;

Splits splits_of(const RailMap& map, std::span<const NodeId> members) {
  std::set<GroupId> groups;
  std::set<std::uint32_t> pods;
  for (const NodeId node : members) {
    groups.insert(map.at(node).group);
    pods.insert(map.at(map.at(node).group).pod);
  }
  return {groups.size() > 1, pods.size() > 1};
}

/// Of the dimension whose groups have `size` nodes that lie `stride` ranks apart.
Splits splits_along(const RailMap& map, std::span<const NodeId> nodes, std::uint32_t size,
                    std::uint32_t stride = 1) {
  Splits all;
  for (std::uint32_t first = 0; first < nodes.size(); ++first) {
    if (first / stride % size != 0) continue;
    std::vector<NodeId> members(size);
    for (std::uint32_t i = 0; i < size; ++i) members[i] = nodes[first + i * stride];
    const Splits one = splits_of(map, members);
    all = {all.first + one.first, all.second + one.second};
  }
  return all;
}

/// Over every way to draw `blocks` disjoint sets of `size` from `free`, which has at most 12 nodes.
Splits fewest_splits(const RailMap& map, const std::vector<NodeId>& free, std::uint32_t size,
                     std::uint32_t blocks) {
  constexpr Splits kNever{99, 99};
  std::vector<Splits> best(1U << free.size(), kNever);
  std::vector<std::pair<std::uint32_t, Splits>> sets;
  for (std::uint32_t set = 0; set < best.size(); ++set) {
    if (std::popcount(set) != static_cast<int>(size)) continue;
    std::vector<NodeId> members;
    for (std::size_t i = 0; i < free.size(); ++i) {
      if ((set >> i & 1) != 0) members.push_back(free[i]);
    }
    sets.emplace_back(set, splits_of(map, members));
  }
  best[0] = {};
  Splits fewest = kNever;
  for (std::uint32_t used = 0; used < best.size(); ++used) {
    if (best[used] == kNever) continue;
    if (std::popcount(used) == static_cast<int>(size * blocks)) {
      fewest = std::min(fewest, best[used]);
      continue;
    }
    for (const auto& [set, one] : sets) {
      if ((set & used) != 0) continue;
      best[used | set] = std::min(best[used | set],
                                  {best[used].first + one.first, best[used].second + one.second});
    }
  }
  return fewest;
}

struct Fragmented {
  Fragmented(std::mt19937& random, std::uint32_t nodes, std::uint32_t free_nodes)
      : map(tree_map(random_pods(random, nodes), 2)), states(idle_states(map)) {
    for (std::uint32_t node = 0; node < nodes; ++node) free.push_back(NodeId{node});
    std::shuffle(free.begin(), free.end(), random);
    for (const NodeId node : std::span(free).subspan(free_nodes))
      states[index_of(node)].usable = false;
    free.resize(free_nodes);
  }

  RailMap map;
  std::vector<NodeState> states;
  std::vector<NodeId> free;
};

Request layout_job(const ParallelLayout& layout) {
  Request request = job(layout.ranks() / 8);
  request.layout = &layout;
  return request;
}

}  // namespace

TEST(Layouts, NoChoiceOrOrderSplitsFewerOfTheHeaviestDimensionsGroups) {
  std::mt19937 random(1);
  std::set<Splits> seen;
  for (int round = 0; round < 250; ++round) {
    const Fragmented site(random, 16, 10);
    const std::uint32_t dp = 2 + random() % 4;
    const std::uint32_t pp = 1 + random() % (10 / dp);
    const bool dp_last = round % 2 == 0;
    const ParallelLayout layout = parse_layout(dp_last ? fmt::format("tp=8,pp={}:1,dp={}:9", pp, dp)
                                                       : fmt::format("tp=8,dp={},pp={}", dp, pp));
    const Placement placement = placed(site.map, layout_job(layout), site.states);
    ASSERT_EQ(std::set(placement.nodes.begin(), placement.nodes.end()).size(), dp * pp);
    EXPECT_THAT(placement.nodes, ::testing::IsSubsetOf(site.free));
    const Splits splits = splits_along(site.map, placement.nodes, dp, dp_last ? pp : 1);
    ASSERT_EQ(splits, fewest_splits(site.map, site.free, dp, pp)) << round;
    EXPECT_DOUBLE_EQ(placement.cost.spread, (splits.first + 2. * splits.second) / pp);
    EXPECT_NEAR(placement.cost.ring_hops, Oracle(site.map).ring_hops(placement.nodes), 1e-9);
    seen.insert(splits);
  }
  EXPECT_GT(seen.size(), 8);
}

TEST(Spares, CostALayoutNothing) {
  std::mt19937 random(7);
  for (int round = 0; round < 150; ++round) {
    const Fragmented site(random, 16, 11);
    const std::uint32_t dp = 2 + random() % 3;
    const std::uint32_t pp = 1 + random() % (9 / dp);
    const ParallelLayout layout = parse_layout(fmt::format("tp=8,dp={},pp={}", dp, pp));
    Request request = layout_job(layout);
    request.spares = 1 + random() % 2;
    request.min_nodes = request.max_nodes += request.spares;
    const Placement placement = placed(site.map, request, site.states);
    ASSERT_EQ(std::set(placement.nodes.begin(), placement.nodes.end()).size(), request.min_nodes);
    EXPECT_THAT(placement.nodes, ::testing::IsSubsetOf(site.free));
    EXPECT_EQ(placement.spares, request.spares);
    ASSERT_EQ(splits_along(site.map, std::span(placement.nodes).first(dp * pp), dp),
              fewest_splits(site.map, site.free, dp, pp))
        << round;
  }
}

TEST(Spares, AreTheNodesWithoutWhichTheRestHaveTheFewestHops) {
  std::mt19937 random(8);
  for (int round = 0; round < 150; ++round) {
    const Fragmented site(random, 16, 9);
    Request request = job(9);
    request.spares = 1 + random() % 3;
    Placement placement{.nodes = site.free, .gpus = std::vector<GpuMask>(9, 0xff)};
    const NodeId keep = site.free.front();
    placement = Placer(site.map)
                    .set_spares_apart({request, site.states}, placement, keep)
                    .value_or(Placement{});
    EXPECT_THAT(placement.nodes, ::testing::UnorderedElementsAreArray(site.free));
    const auto working = std::span(placement.nodes).first(9 - request.spares);
    const auto keeps = [&](std::span<const NodeId> nodes) {
      return std::ranges::count(nodes, keep) > 0;
    };
    const Oracle oracle(site.map);
    const double least = oracle.least_pair_hops(site.states, working.size());
    EXPECT_NEAR(oracle.pair_hops(working), least, 1e-9);
    EXPECT_NEAR(placement.cost.pair_hops, least, 1e-9);
    EXPECT_EQ(keeps(working),
              oracle.least_pair_hops(site.states, working.size(), keeps) < least + 1e-9);
  }
}

TEST(Spares, ASickNodeIsSpareBeforeAFarOne) {
  RailMap map = tree_map({{4}, {1}});
  map.nodes[1].ports[3].health = Health::Slow;
  Request request = job(5);
  request.spares = 1;
  const Placement placement = placed(map, request, idle_states(map));
  EXPECT_EQ(placement.nodes.at(4), NodeId{1});
  EXPECT_EQ(placement.cost.unhealthy_nodes, 0);
}

TEST(Spares, AreNoPartOfTheSegmentsOrOfTheIdeal) {
  RailMap map = tree_map({{12}});
  map.domains.resize(3);
  for (int i = 0; i < 12; ++i) map.nodes.at(i).domain = static_cast<DomainId>(i / 4);
  std::vector<NodeState> states = idle_states(map);
  for (const int busy : {0, 1, 2}) states[busy].usable = false;
  Request request = job(9);
  request.segment = 4;
  request.spares = 1;
  const Placement placement = placed(map, request, states);
  EXPECT_EQ(placement.nodes.at(8), NodeId{3});
  EXPECT_EQ(placement.cost.domains, 2);
  EXPECT_TRUE(is_ideal(placement.cost));
  std::swap(states[0].usable, states[4].usable);
  EXPECT_THAT(placed(map, request, states).nodes, ::testing::IsEmpty());
}

TEST(Layouts, AnyNodesAreOrderedAsWellAsTheyCanBeFromAnyFirstNodeAndKeepTheirGpus) {
  std::mt19937 random(2);
  for (int round = 0; round < 150; ++round) {
    const std::uint32_t dp = 2 + random() % 4;
    const std::uint32_t pp = 1 + random() % (10 / dp);
    const Fragmented site(random, 16, dp * pp);
    const ParallelLayout layout = parse_layout(fmt::format("tp=8,dp={},pp={}", dp, pp));
    Placement placement{.nodes = site.free};
    for (const NodeId node : site.free) placement.gpus.push_back(1 + index_of(node));
    Placer placer(site.map);
    placement = placer.score({layout_job(layout), site.states}, placement, site.free.front());
    EXPECT_EQ(placement.nodes.front(), site.free.front());
    EXPECT_THAT(placement.nodes, ::testing::UnorderedElementsAreArray(site.free));
    EXPECT_EQ(splits_along(site.map, placement.nodes, dp),
              fewest_splits(site.map, site.free, dp, pp));
    for (std::size_t rank = 0; rank < placement.nodes.size(); ++rank) {
      EXPECT_EQ(placement.gpus[rank], 1 + index_of(placement.nodes[rank]));
    }
  }
}

TEST(Layouts, WhereTheHeaviestGroupsAreAllWholeTheNextDimensionIsAsWholeAsItCanBe) {
  std::mt19937 random(3);
  int checked = 0;
  for (int round = 0; round < 300; ++round) {
    const Fragmented site(random, 24, 18);
    const ParallelLayout layout = parse_layout("ep=16,dp=2,pp=3");
    const Placement placement = placed(site.map, layout_job(layout), site.states);
    if (splits_along(site.map, placement.nodes, 2).first > 0) continue;
    // One node stands for each free pair of a group.
    std::vector<NodeId> pairs;
    for (const Group& group : site.map.groups) {
      const auto free = std::ranges::count_if(
          group.nodes, [&](NodeId node) { return site.states[index_of(node)].usable; });
      pairs.insert(pairs.end(), free / 2, group.nodes.front());
    }
    EXPECT_EQ(splits_along(site.map, placement.nodes, 4), fewest_splits(site.map, pairs, 2, 3))
        << round;
    ++checked;
  }
  EXPECT_GT(checked, 100);
}

TEST(Layouts, ExpertGroupsStayInsideNvlinkDomainsWhateverTheWeightsAndLeaves) {
  RailMap map = tree_map({{5, 7}, {6}}, 2);
  map.domains.resize(3);
  for (std::uint32_t node = 0; node < 18; ++node) map.nodes[node].domain = DomainId{node % 3};
  for (const char* text : {"ep=16,dp=3,pp=3", "ep=16:1,dp=3:50,pp=3:1"}) {
    const ParallelLayout layout = parse_layout(text);
    Request request = layout_job(layout);
    request.segment = tp_ep_span(layout, 18);
    Placement placement = placed(map, request, idle_states(map));
    EXPECT_TRUE(is_ideal(placement.cost));
    placement = Placer(map).score({request, idle_states(map)}, placement, NodeId{10});
    ASSERT_EQ(placement.nodes.at(0), NodeId{10});
    for (std::size_t rank = 0; rank < 18; ++rank) {
      EXPECT_EQ(map.at(placement.nodes[rank]).domain,
                map.at(placement.nodes[rank - rank % 6]).domain);
    }
  }
}

TEST(Layouts, TurningARingToItsFirstNodeAddsNoHops) {
  std::mt19937 random(4);
  for (int round = 0; round < 50; ++round) {
    const Fragmented site(random, 30, 12);
    Placement placement{.nodes = site.free};
    Placer placer(site.map);
    const double hops = placer.score({job(12), site.states}, placement).cost.ring_hops;
    placement = placer.score({job(12), site.states}, placement, site.free.front());
    EXPECT_EQ(placement.nodes.front(), site.free.front());
    EXPECT_NEAR(Oracle(site.map).ring_hops(placement.nodes), hops, 1e-9);
  }
}

TEST(Layouts, EveryOtherConstraintStillHolds) {
  std::mt19937 random(5);
  for (int round = 0; round < 400; ++round) {
    Fragmented site(random, 60, 30 + random() % 30);
    site.map.fabrics[0].hierarchical = round % 4 != 0;
    site.map.nodes[index_of(site.free.back())].ports[0].health = Health::Slow;
    for (NodeState& state : site.states) state.weight = round % 3 == 0 && random() % 8 != 0;
    const ParallelLayout layout =
        parse_layout(fmt::format("ep={},dp={},pp=2", 8 << random() % 3, 1 + random() % 3));
    Request plain = job(layout.ranks() / 8);
    plain.required = std::span(site.free).first(random() % 3);
    plain.segment = 1 + random() % 2;
    Request request = plain;
    request.layout = &layout;
    const Placement placement = placed(site.map, request, site.states);
    const Placement without = placed(site.map, plain, site.states);
    ASSERT_EQ(std::set(placement.nodes.begin(), placement.nodes.end()).size(),
              without.nodes.size());
    if (without.nodes.empty()) continue;
    EXPECT_THAT(placement.nodes, ::testing::IsSubsetOf(site.free));
    EXPECT_THAT(plain.required, ::testing::IsSubsetOf(placement.nodes));
    for (const Group& group : site.map.groups) {
      const auto taken = [&](NodeId node) { return std::ranges::count(placement.nodes, node) > 0; };
      EXPECT_EQ(std::ranges::count_if(group.nodes, taken) % request.segment, 0);
    }
    if (request.segment == 1) {
      EXPECT_EQ(placement.cost.unhealthy_nodes, without.cost.unhealthy_nodes);
    }
  }
}

TEST(Layouts, OnAnIdleClusterEveryLayoutGetsItsIdeal) {
  std::mt19937 random(6);
  for (int round = 0; round < 200; ++round) {
    const RailMap map = tree_map(random_pods(random, 80), 2);
    const ParallelLayout layout =
        parse_layout(fmt::format("tp=8,dp={},pp={}", 1 + random() % 12, 1 + random() % 6));
    EXPECT_TRUE(is_ideal(placed(map, layout_job(layout), idle_states(map)).cost)) << round;
  }
}

TEST(Layouts, AJobWaitsForWholeGroupsAlthoughTheyHaveMorePairHops) {
  const RailMap map = tree_map({{5, 3, 3}});
  std::vector<NodeState> states = idle_states(map);
  for (const std::uint32_t node : {6, 7, 9, 10})
    states[node] = {.busy_until = 60, .gpu_count = 8, .eligible = true};
  const ParallelLayout layout = parse_layout("tp=8,dp=3,pp=2");
  Request request = layout_job(layout);
  request.time_limit = 36'000;
  Placer placer(map);
  Placement now = placed(placer, request, states);
  ASSERT_FALSE(now.nodes.empty());
  EXPECT_DOUBLE_EQ(now.cost.pair_hops, 5. / 15);
  const Wait wait =
      plan_wait(placer, {.wait_factor = 0.1}, {}, {request, states}, now).value_or(Wait{});
  EXPECT_DOUBLE_EQ(wait.awaited.cost.pair_hops, 9. / 15);
  EXPECT_EQ(splits_along(map, wait.awaited.nodes, 3), Splits(0, 0));
}

}  // namespace railyard::testing
