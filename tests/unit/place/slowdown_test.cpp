// The slowdown model against sums done by hand, and against a list of every flow.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "tests/support/clusters.h"

namespace railyard::testing {
namespace {

/// HCAs of 100 Gb/s, under leaves and spines whose uplinks carry so many of them.
RailMap tapered_map(const Pods& pods, double leaf_uplinks, double spine_uplinks) {
  RailMap map = tree_map(pods, 2);
  for (Node& node : map.nodes) {
    for (RailPort& port : node.ports) port.rate = {4, Speed::EDR};
  }
  map.switches[0] = {.tier = 3};
  for (const Trunk& trunk : map.trunks) {
    const bool spine = trunk.b == SwitchId{0};
    map.switches[index_of(trunk.a)] = {.tier = static_cast<std::uint8_t>(spine ? 2 : 1),
                                       .uplink_gbps = 100 * (spine ? spine_uplinks : leaf_uplinks)};
  }
  return map;
}

void set_uplinks(RailMap& map, std::size_t group, double uplinks) {
  map.switches[index_of(map.groups[group].leaves[1].value_or(SwitchId{}))].uplink_gbps =
      100 * uplinks;
}

Placement tasks_on(const std::vector<std::uint32_t>& nodes) {
  Placement tasks;
  for (const std::uint32_t node : nodes) tasks.nodes.push_back(NodeId{node});
  return tasks;
}

/// Less what the hops cost by themselves.
double slowdown_in_order(const RailMap& map, const Request& request, Placement tasks) {
  Placer placer(map);
  const std::vector<NodeState> states = idle_states(map);
  const std::vector<NodeId> order = tasks.nodes;
  tasks = placer.score({request, states}, tasks);
  tasks.nodes = order;
  const Cost cost = placer.cost_in_order({request, states}, tasks);
  return cost.slowdown - cost.loss.distance;
}

}  // namespace

TEST(Slowdown, AShuffledRingPaysOnlyWhereTheFabricIsOversubscribed) {
  const Placement ordered = tasks_on({0, 1, 2, 3, 4, 5, 6, 7});
  const Placement shuffled = tasks_on({0, 4, 1, 5, 2, 6, 3, 7});
  const RailMap thin = tapered_map({{4, 4}}, 2, 8);
  EXPECT_EQ(slowdown_in_order(thin, job(8), ordered), 1);
  EXPECT_DOUBLE_EQ(slowdown_in_order(thin, job(8), shuffled), 1 + 0.2 * (4. / 2 - 1));
  EXPECT_EQ(slowdown_in_order(tapered_map({{4, 4}}, 4, 8), job(8), shuffled), 1);
  const RailMap full = tapered_map({{4, 4}}, 4, 8);
  EXPECT_FALSE(Placer(full).has_bottlenecks());

  Request request = job(8);
  request.communication_share = 0.5;
  EXPECT_DOUBLE_EQ(slowdown_in_order(thin, request, shuffled), 1.5);
  const ParallelLayout layout = parse_layout("dp=64,comm=0.1");
  request.layout = &layout;
  EXPECT_DOUBLE_EQ(slowdown_in_order(thin, request, shuffled), 1.1);
}

TEST(Slowdown, ASlowPortAndADeadRailCountByTheirRates) {
  RailMap map = tapered_map({{4}}, 4, 4);
  map.nodes[0].ports[1].rate = {1, Speed::EDR};
  map.nodes[0].ports[1].health = Health::Slow;
  map.nodes[3].ports[0].health = Health::Down;
  EXPECT_DOUBLE_EQ(slowdown_in_order(map, job(2), tasks_on({0, 1})), 1 + 0.2 * 3);
  EXPECT_DOUBLE_EQ(slowdown_in_order(map, job(2), tasks_on({2, 3})), 1 + 0.2 * 1);
  EXPECT_EQ(slowdown_in_order(map, job(2), tasks_on({1, 2})), 1);
  EXPECT_EQ(slowdown_in_order(map, job(1), tasks_on({0})), 1);
}

TEST(Slowdown, AThinnedTrunkLimitsWhatComesDownToItsLeaf) {
  // Three leaves of four nodes have two cables to each of two spines, but for one that is lost.
  RailMap map = tree_map({{4, 4, 4}}, 1);
  for (Node& node : map.nodes) node.ports[0].rate = {4, Speed::EDR};
  map.switches = {{.tier = 2},
                  {.tier = 2},
                  {.tier = 1, .uplink_gbps = 300},
                  {.tier = 1, .uplink_gbps = 400},
                  {.tier = 1, .uplink_gbps = 400}};
  map.trunks = {{SwitchId{0}, SwitchId{2}, 1}, {SwitchId{1}, SwitchId{2}, 2},
                {SwitchId{0}, SwitchId{3}, 2}, {SwitchId{1}, SwitchId{3}, 2},
                {SwitchId{0}, SwitchId{4}, 2}, {SwitchId{1}, SwitchId{4}, 2}};
  // The second leaf sends half of its 4 flows to the first spine, which has one cable down for
  // them.
  const Placement shuffled = tasks_on({0, 4, 1, 5, 2, 6, 3, 7});
  EXPECT_DOUBLE_EQ(slowdown_in_order(map, job(8), shuffled), 1 + 0.2 * (4 * 1. / 2 - 1));
  // Once it has lost a cable to the other spine, it sends two thirds there.
  map.trunks[3].cables = 1;
  map.switches[3].uplink_gbps = 300;
  EXPECT_DOUBLE_EQ(slowdown_in_order(map, job(8), shuffled), 1 + 0.2 * (4 * 2. / 3 - 1));
}

TEST(Slowdown, WhatNoPlacementCanAvoidIsNoSlowdown) {
  const ParallelLayout layout = parse_layout("ep=64");
  Request request = job(8);
  request.layout = &layout;
  const RailMap map = tapered_map({{4, 4}, {4, 4}}, 2, 1);
  EXPECT_EQ(placed(map, request, idle_states(map)).cost.slowdown, 1);
  // Either way 16 of the 56 flows cross, over one uplink in place of two.
  EXPECT_DOUBLE_EQ(slowdown_in_order(map, request, tasks_on({0, 1, 2, 3, 8, 9, 10, 11})), 1.2);
}

TEST(Slowdown, EqualsTheBusiestSumOfAllFlowsBesideAnotherJob) {
  std::mt19937 random(1);
  int slowed = 0;
  for (int round = 0; round < 200; ++round) {
    const std::uint32_t inner = 2 + random() % 3;
    const std::uint32_t outer = 1 + random() % 3;
    const bool experts = round % 2 == 0;
    // The first group holds the whole job, so that the ideal is the HCAs' own rate.
    RailMap map = tapered_map({{12, 4}, {4, 4}}, 2, 3);
    set_uplinks(map, 2, 1);
    std::vector<std::uint32_t> nodes(map.nodes.size());
    std::iota(nodes.begin(), nodes.end(), 0);
    std::shuffle(nodes.begin(), nodes.end(), random);
    const Placement own = tasks_on({nodes.begin(), nodes.begin() + inner * outer});
    const Placement other = tasks_on({nodes.end() - 6, nodes.end()});

    struct Sum {
      double own = 0;
      double heaviest = 0;
      double theirs = 0;
    };
    std::map<std::pair<SwitchId, bool>, Sum> sums;
    const auto send = [&](NodeId from, NodeId to, auto add) {
      for (std::size_t rail = 0; rail < 2; ++rail) {
        SwitchId up = map.at(from).ports[rail].leaf.value_or(SwitchId{});
        SwitchId down = map.at(to).ports[rail].leaf.value_or(SwitchId{});
        for (; up != down;
             up = map.trunks[index_of(up) - 1].b, down = map.trunks[index_of(down) - 1].b) {
          add(sums[{up, true}]);
          add(sums[{down, false}]);
        }
      }
    };
    const double heavy = outer == 1 ? 1 : 10. / 11;
    for (std::uint32_t a = 0; a < inner * outer; ++a) {
      const auto flow = [&](std::uint32_t b, double axis, double part) {
        send(own.nodes[a], own.nodes[b], [&](Sum& sum) {
          sum.own += axis * part;
          sum.heaviest = std::max(sum.heaviest, axis);
        });
      };
      for (std::uint32_t step = 1; step < (experts ? inner : 2); ++step) {
        flow(a - a % inner + (a + step) % inner, heavy, experts ? 1. / (inner - 1) : 1);
      }
      for (const std::uint32_t step : {1U, outer - 1})
        flow((a + step * inner) % (inner * outer), 1 - heavy, 0.5);
    }
    for (std::size_t a = 0; a < 6; ++a)
      send(other.nodes[a], other.nodes[(a + 1) % 6], [](Sum& sum) { ++sum.theirs; });
    double busiest = 1;
    for (const auto& [link, sum] : sums) {
      busiest = std::max(
          busiest, 100 * (sum.own + sum.heaviest * sum.theirs) / map.at(link.first).uplink_gbps);
    }

    const ParallelLayout layout =
        parse_layout(fmt::format("tp=8,{}={},pp={}", experts ? "ep" : "dp", inner, outer));
    RunningTraffic traffic;
    Placer placer(map);
    traffic.set(1, placer.traffic_of(own));
    traffic.set(2, placer.traffic_of(other));
    traffic.erase(1);
    Request request = job(inner * outer);
    request.layout = &layout;
    request.others = traffic.by_link();
    EXPECT_NEAR(slowdown_in_order(map, request, own), 1 + 0.2 * (busiest - 1), 1e-6) << round;
    slowed += busiest > 1 ? 1 : 0;
  }
  EXPECT_GT(slowed, 100);
}

TEST(Slowdown, ItOutweighsHopsUnlessTheJobInsistsOnThem) {
  RailMap map = tapered_map({{5, 3, 3}}, 2, 8);
  set_uplinks(map, 0, 0.5);
  Request request = job(6);
  const Placement placement = placed(map, request, idle_states(map));
  EXPECT_THAT(numbers(placement), ::testing::ElementsAre(5, 6, 7, 8, 9, 10));
  // 9 of its 15 pairs cross a spine, where 5 must.
  EXPECT_DOUBLE_EQ(placement.cost.slowdown, 1 + 0.003 * 4 / 15);
  request.hops_first = true;
  EXPECT_DOUBLE_EQ(placed(map, request, idle_states(map)).cost.pair_hops, 5. / 15);
  EXPECT_DOUBLE_EQ(placed(map, request, idle_states(map)).cost.slowdown, 1.2);
}

TEST(Slowdown, ItNeverOutweighsHealthWeightOrARequiredNode) {
  for (int reason = 0; reason < 3; ++reason) {
    RailMap map = tapered_map({{5, 3, 3}}, 2, 8);
    set_uplinks(map, 0, 0.5);
    std::vector<NodeState> states = idle_states(map);
    const NodeId required{0};
    Request request = job(6);
    if (reason == 0) map.nodes[10].ports[0].health = Health::Errors;
    if (reason == 1) states[10].weight = 1;
    if (reason == 2) request.required = {&required, 1};
    EXPECT_DOUBLE_EQ(placed(map, request, states).cost.slowdown, 1.2) << reason;
  }
}

TEST(Slowdown, AJobKeepsAwayFromUplinksThatAnotherFillsUntilThatEnds) {
  const RailMap map = tapered_map({{6, 6, 3, 3}}, 2, 8);
  std::vector<NodeState> states = idle_states(map);
  for (const std::uint32_t node : {0, 1, 6, 7}) states[node].usable = false;
  Placer placer(map);
  RunningTraffic traffic;
  const auto place = [&] {
    Request request = job(6);
    request.others = traffic.by_link();
    return placed(map, request, states).cost.pair_hops;
  };
  traffic.set(7, placer.traffic_of(tasks_on({0, 6, 1, 7})));
  EXPECT_DOUBLE_EQ(place(), 9. / 15);
  traffic.set(7, placer.traffic_of(tasks_on({0, 6, 1, 7}), {}, true));
  EXPECT_DOUBLE_EQ(place(), 8. / 15);
  traffic.erase(7);
  EXPECT_THAT(traffic.by_link(), ::testing::Each(0));
}

TEST(Slowdown, HopsCostWhatHasBeenPublishedWhereNoLinkIsShort) {
  const RailMap map = tree_map({{2, 2}, {2}});
  const auto slowdown = [&](const std::vector<std::uint32_t>& nodes) {
    return Placer(map).score({{}, idle_states(map)}, tasks_on(nodes)).cost.slowdown;
  };
  EXPECT_EQ(slowdown({0, 1}), 1);
  EXPECT_DOUBLE_EQ(slowdown({0, 2}), 1.003);
  EXPECT_DOUBLE_EQ(slowdown({0, 4}), 1.02);
}

TEST(Slowdown, UnderStaticRoutesItIsTheMeanOfManyDrawsOfThem) {
  constexpr std::uint32_t kGroups = 6;
  constexpr std::uint32_t kSize = 8;
  RailMap map = tapered_map({std::vector(kGroups, kSize)}, kSize, kGroups * kSize);
  for (Trunk& trunk : map.trunks) trunk.cables = trunk.b == SwitchId{0} ? kGroups * kSize : kSize;
  std::mt19937 random(5);
  // The busiest cable of a ring on both rails. A subnet manager gives each of a leaf's nodes a
  // cable of its own.
  const auto draw = [&](const std::vector<std::uint32_t>& ring, bool hashed) {
    std::vector<std::uint32_t> cable(kGroups * kSize);
    std::iota(cable.begin(), cable.end(), 0);
    for (auto leaf = cable.begin(); leaf != cable.end(); leaf += kSize)
      std::shuffle(leaf, leaf + kSize, random);
    std::map<std::array<std::uint32_t, 4>, int> flows;
    int most = 1;
    for (std::uint32_t i = 0; i < 2 * ring.size(); ++i) {
      const std::uint32_t from = ring[i / 2];
      const std::uint32_t to = ring[(i / 2 + 1) % ring.size()];
      if (from / kSize == to / kSize) continue;
      const std::uint32_t way = (hashed ? random() : cable[to]) % kSize;
      most = std::max(
          {most, ++flows[{i % 2, 0, from / kSize, way}], ++flows[{i % 2, 1, to / kSize, way}]});
    }
    return most;
  };
  for (const bool hashed : {false, true}) {
    map.fabrics[0].ethernet = hashed;
    const Placer placer(map, Routing::Static);
    for (const std::uint32_t count : {8, 16, 32, 48}) {
      std::vector<std::uint32_t> ring(kGroups * kSize);
      std::iota(ring.begin(), ring.end(), 0);
      std::shuffle(ring.begin(), ring.end(), random);
      ring.resize(count);
      double sum = 0;
      for (int round = 0; round < 200; ++round) sum += draw(ring, hashed);
      const std::vector<NodeState> states = idle_states(map);
      const Problem problem{{.communication_share = 1}, states};
      Placement tasks = placer.score(problem, tasks_on(ring));
      tasks.nodes = tasks_on(ring).nodes;
      EXPECT_NEAR(placer.cost_in_order(problem, tasks).slowdown / (sum / 200), 1, 0.12)
          << count << ' ' << hashed;
    }
  }
}

TEST(Slowdown, TheSitesRoutingOverridesTheMapsAndUnknownIsAdaptive) {
  RailMap map = tapered_map({{2, 2}}, 2, 4);
  EXPECT_FALSE(Placer(map).has_bottlenecks());
  EXPECT_TRUE(Placer(map, Routing::Static).has_bottlenecks());
  map.fabrics[0].routing = Routing::Static;
  EXPECT_TRUE(Placer(map).has_bottlenecks());
  EXPECT_FALSE(Placer(map, Routing::Adaptive).has_bottlenecks());
}

}  // namespace railyard::testing
