// Seeded comparisons of the engine with exhaustive search.

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "tests/support/clusters.h"
#include "topo/base/bits.h"

namespace railyard::testing {
namespace {

using Nodes = std::span<const NodeId>;

struct RandomCase {
  explicit RandomCase(std::uint32_t seed, std::uint32_t rails = 2)
      : random(seed), map(tree_map(random_pods(random, 6 + random() % 8), rails)) {
    states = idle_states(map, rails);
    for (NodeState& state : states) state.usable = random() % 5 != 0;
    request = job(2 + random() % (states.size() - 2));
  }

  void require_some() {
    for (std::uint32_t node = 0; node < states.size(); ++node) {
      if (states[node].usable && random() % 5 == 0) required.push_back(NodeId{node});
    }
    request.required = required;
  }

  bool has_required(Nodes nodes) const {
    return std::all_of(required.begin(), required.end(),
                       [&](NodeId node) { return std::count(nodes.begin(), nodes.end(), node); });
  }

  /// The engine finds a placement exactly when `allowed` accepts some set, and it is the best one.
  void expect_optimal(const std::function<bool(Nodes)>& allowed) const {
    const Oracle oracle(map);
    const double least = oracle.least_pair_hops(states, request.min_nodes, allowed);
    const Placement placement = placed(map, request, states);
    ASSERT_EQ(placement.nodes.size(), std::isinf(least) ? 0 : request.min_nodes);
    if (std::isinf(least)) return;
    EXPECT_EQ(std::set(placement.nodes.begin(), placement.nodes.end()).size(), request.min_nodes);
    for (const NodeId node : placement.nodes) EXPECT_TRUE(states[index_of(node)].usable);
    EXPECT_TRUE(allowed(placement.nodes));
    EXPECT_NEAR(oracle.pair_hops(placement.nodes), least, 1e-9);
    EXPECT_NEAR(placement.cost.pair_hops, least, 1e-9);
    EXPECT_NEAR(placement.cost.ring_hops, oracle.ring_hops(placement.nodes), 1e-9);
  }

  /// Accepts the sets whose sum of `value` is the least that any set has.
  std::function<bool(Nodes)> least_of(const std::function<int(NodeId)>& value) const {
    std::vector<int> values;
    for (std::uint32_t node = 0; node < states.size(); ++node) {
      if (states[node].usable) values.push_back(value(NodeId{node}));
    }
    std::sort(values.begin(), values.end());
    values.resize(request.min_nodes);
    return [value, least = std::accumulate(values.begin(), values.end(), 0)](Nodes nodes) {
      int sum = 0;
      for (const NodeId node : nodes) sum += value(node);
      return sum == least;
    };
  }

  std::mt19937 random;
  RailMap map;
  std::vector<NodeState> states;
  std::vector<NodeId> required;
  Request request;
};

void for_random_cases(std::uint32_t count, const std::function<void(RandomCase&)>& check) {
  for (std::uint32_t seed = 0; seed < count && !::testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    RandomCase each(seed);
    check(each);
  }
}

TEST(Optimum, WholeNodesHaveTheLeastPairHops) {
  for_random_cases(500, [](RandomCase& c) { c.expect_optimal([](Nodes) { return true; }); });
}

TEST(Optimum, TheIdealIsTheLeastOnTheEmptyCluster) {
  for_random_cases(100, [](RandomCase& c) {
    const Placement placement = placed(c.map, c.request, c.states);
    if (placement.nodes.empty()) return;
    EXPECT_NEAR(placement.cost.ideal_pair_hops,
                Oracle(c.map).least_pair_hops(idle_states(c.map), c.request.min_nodes), 1e-9);
  });
}

TEST(Optimum, AJobsOwnIdealIsTheLeastOnTheNodesThatItMayUse) {
  for_random_cases(600, [](RandomCase& c) {
    c.require_some();
    const std::uint32_t segment = c.request.segment = 1 + c.random() % 3 / 2;
    std::vector<NodeState> idle = c.states;
    std::vector<NodeId> permitted;
    for (std::uint32_t node = 0; node < idle.size(); ++node) {
      idle[node].usable |= c.random() % 2 == 0;
      if (idle[node].usable) permitted.push_back(NodeId{node});
    }
    Placement placement = placed(c.map, c.request, c.states);
    if (placement.nodes.empty()) return;
    placement.cost = Placer(c.map).cost_among({c.request, c.states}, permitted, placement);
    const auto allowed = [&](Nodes nodes) {
      std::map<GroupId, std::uint32_t> in_group;
      for (const NodeId node : nodes) ++in_group[c.map.at(node).group];
      const auto whole = [&](const auto& group) { return group.second % segment == 0; };
      return c.has_required(nodes) && std::ranges::all_of(in_group, whole);
    };
    EXPECT_NEAR(placement.cost.ideal_pair_hops,
                Oracle(c.map).least_pair_hops(idle, c.request.min_nodes, allowed), 1e-9);
  });
}

TEST(Optimum, RequiredNodesAreCompletedWithTheLeastPairHops) {
  for_random_cases(500, [](RandomCase& c) {
    c.require_some();
    c.expect_optimal([&](Nodes nodes) { return c.has_required(nodes); });
  });
}

TEST(Optimum, WeightComesBeforeHealthAndHealthBeforeHops) {
  for_random_cases(400, [](RandomCase& c) {
    for (NodeState& state : c.states) state.weight = c.random() % 3 / 2;
    for (Node& node : c.map.nodes) {
      if (c.random() % 3 == 0) node.ports[1].health = static_cast<Health>(c.random() % 5);
    }
    c.expect_optimal(c.least_of([&](NodeId node) {
      return static_cast<int>(100 * c.states[index_of(node)].weight +
                              index_of(c.map.at(node).ports[1].health));
    }));
  });
}

TEST(Optimum, EachGroupGivesWholeSegments) {
  for_random_cases(300, [](RandomCase& c) {
    c.request = job(2 + 2 * (c.random() % 4));
    c.request.segment = 2;
    if (c.random() % 2 == 0) c.require_some();
    c.expect_optimal([&](Nodes nodes) {
      std::map<GroupId, int> held;
      for (const NodeId node : nodes) ++held[c.map.at(node).group];
      return c.has_required(nodes) &&
             std::all_of(held.begin(), held.end(), [](auto each) { return each.second % 2 == 0; });
    });
  });
}

TEST(Optimum, AContiguousJobGetsTheBestRun) {
  for_random_cases(300, [](RandomCase& c) {
    std::vector<NodeId> order(c.states.size());
    for (std::uint32_t node = 0; node < order.size(); ++node) order[node] = NodeId{node};
    std::shuffle(order.begin(), order.end(), c.random);
    order.insert(order.begin() + c.random() % order.size(), kNoNode);
    c.request = job(2 + c.random() % 3);
    c.request.consecutive = order;
    if (c.random() % 4 == 0) c.require_some();
    c.expect_optimal([&](Nodes nodes) {
      const auto first = std::find_first_of(order.begin(), order.end(), nodes.begin(), nodes.end());
      return c.has_required(nodes) && std::is_permutation(nodes.begin(), nodes.end(), first);
    });
  });
}

TEST(Optimum, CrossedCablesCountAtTheirTrueCost) {
  for_random_cases(400, [](RandomCase& c) {
    for (int i = 0; i < 2; ++i) cross(c.map, c.random() % c.states.size(), 0, 1);
    c.expect_optimal([](Nodes) { return true; });
  });
}

TEST(Optimum, NoOrderOfTheNodesHasFewerRingHops) {
  for_random_cases(100, [](RandomCase& c) {
    cross(c.map, c.random() % c.states.size(), 0, 1);
    Placement placement;
    for (std::uint32_t node = 0; node < c.states.size(); ++node) {
      placement.nodes.push_back(NodeId{node});
    }
    std::shuffle(placement.nodes.begin(), placement.nodes.end(), c.random);
    placement.nodes.resize(6);
    std::vector<NodeId> order = placement.nodes;
    placement = Placer(c.map).score({{}, c.states}, placement);
    ASSERT_THAT(placement.nodes, ::testing::UnorderedElementsAreArray(order));

    const Oracle oracle(c.map);
    std::sort(order.begin(), order.end());
    double least = oracle.ring_hops(order);
    while (std::next_permutation(order.begin() + 1, order.end())) {
      least = std::min(least, oracle.ring_hops(order));
    }
    EXPECT_NEAR(oracle.ring_hops(placement.nodes), least, 1e-9);
    EXPECT_NEAR(placement.cost.pair_hops, oracle.pair_hops(order), 1e-9);
  });
}

TEST(Optimum, PartNodeJobsAreAlignedWheneverTheyCanBeAndThenHaveTheLeastHops) {
  for (std::uint32_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    RandomCase c(seed, 4);
    const std::uint32_t gpus = 1 + c.random() % 3;
    c.request = job(2 + c.random() % 3, gpus);
    for (NodeState& state : c.states) state.free_gpus = c.random() % 16;
    const auto fits = [&](Nodes nodes) {
      return std::all_of(nodes.begin(), nodes.end(), [&](NodeId node) {
        return count_bits(c.states[index_of(node)].free_gpus) >= gpus;
      });
    };
    const auto aligns = [&](Nodes nodes) {
      GpuMask common = 15;
      for (const NodeId node : nodes) common &= c.states[index_of(node)].free_gpus;
      return count_bits(common) >= gpus;
    };
    const bool can_align =
        !std::isinf(Oracle(c.map).least_pair_hops(c.states, c.request.min_nodes, aligns));
    c.expect_optimal([&](Nodes nodes) { return can_align ? aligns(nodes) : fits(nodes); });
    const Placement placement = placed(c.map, c.request, c.states);
    for (std::size_t i = 0; i < placement.nodes.size(); ++i) {
      EXPECT_EQ(count_bits(placement.gpus[i]), gpus);
      EXPECT_TRUE(has_all(c.states[index_of(placement.nodes[i])].free_gpus, placement.gpus[i]));
      EXPECT_TRUE(!can_align || placement.gpus[i] == placement.gpus[0]);
      EXPECT_EQ(placement.cost.aligned, can_align);
    }
  }
}

/// The least total hops for each count, by trying every share of every group and every pod.
std::vector<int> least_totals(const Pods& pods) {
  const auto combine = [](const std::vector<int>& a, const std::vector<int>& b, int hops) {
    std::vector<int> both(a.size() + b.size() - 1, std::numeric_limits<int>::max());
    for (std::size_t i = 0; i < a.size(); ++i) {
      for (std::size_t j = 0; j < b.size(); ++j) {
        both[i + j] = std::min<int>(both[i + j], a[i] + b[j] + hops * i * j);
      }
    }
    return both;
  };
  std::vector<int> all{0};
  for (const auto& groups : pods) {
    std::vector<int> pod{0};
    for (const std::uint32_t size : groups) pod = combine(pod, std::vector<int>(size + 1), 1);
    all = combine(all, pod, 3);
  }
  return all;
}

TEST(Optimum, BoundsNeverStrikeOutTheBestOnLargerFabrics) {
  for (std::uint32_t seed = 0; seed < 30; ++seed) {
    std::mt19937 random(seed);
    const Pods pods = random_pods(random, 240);
    const RailMap map = tree_map(pods, 1);
    const std::vector<NodeState> states = idle_states(map);
    const std::vector<int> least = least_totals(pods);
    Placer placer(map);
    Placement placement;
    for (std::uint32_t count = 2; count <= 240; count += 1 + random() % 9) {
      placement = placed(placer, job(count), states);
      ASSERT_FALSE(placement.nodes.empty());
      ASSERT_NEAR(placement.cost.pair_hops, 2.0 * least[count] / (count * (count - 1)), 1e-9)
          << "seed " << seed << ", " << count << " nodes";
    }
  }
}

TEST(Optimum, AJobBeyondTheExactSearchStillFillsWholePods) {
  const RailMap map = tree_map(Pods(40, std::vector<std::uint32_t>(16, 32)), 1);
  const Placement placement = placed(map, job(30 * 512 + 200), idle_states(map));
  EXPECT_EQ(placement.nodes.size(), 30 * 512 + 200);
  EXPECT_EQ(placement.cost.pods, 31);
  EXPECT_EQ(placement.cost.groups, 30 * 16 + 7);
}

}  // namespace
}  // namespace railyard::testing
