// What holds for every request on every fabric, however the two are mixed.

#include <gmock/gmock.h>

#include <array>
#include <cmath>
#include <set>

#include "tests/support/clusters.h"
#include "tests/support/maps.h"
#include "topo/base/bits.h"
#include "topo/model/map_queries.h"

namespace railyard::testing {
namespace {

RailMap troubled_map(std::mt19937& random) {
  const std::uint32_t rails = std::array{1, 2, 3, 8}[random() % 4];
  RailMap map = tree_map(random_pods(random, 4 + random() % 30), rails);
  map.fabrics[0].hierarchical = random() % 3 != 0;
  if (random() % 4 == 0) map.groups.back().island = 1;
  for (std::uint32_t node = 0; node < map.nodes.size(); ++node) {
    std::vector<RailPort>& ports = map.nodes[node].ports;
    if (random() % 8 == 0) ports[random() % rails].health = static_cast<Health>(random() % 5);
    if (random() % 12 == 0) cross(map, node, random() % rails, random() % rails);
    if (random() % 12 == 0) ports[0].leaf = map.groups[random() % map.groups.size()].leaves[0];
    if (random() % 12 == 0) ports[random() % rails].leaf.reset();
    if (random() % 6 != 0) continue;
    map.nodes[node].gpu_ports.resize(8);
    for (auto& port : map.nodes[node].gpu_ports) {
      if (random() % 8 != 0) port = static_cast<RailId>(random() % rails);
    }
  }
  return map;
}

std::vector<NodeState> mixed_states(const RailMap& map, std::mt19937& random) {
  static constexpr std::array<GpuMask, 2> kIslands{0x0f, 0xf0};
  std::vector<NodeState> states = idle_states(map);
  for (NodeState& state : states) {
    if (random() % 10 == 0) state.gpu_count = std::array{0, 4, 64}[random() % 3];
    state.free_gpus = first_bits(state.gpu_count);
    if (random() % 2 == 0) {
      state.free_gpus &= random();
      state.busy_until = 1 + random() % 9000;
    }
    if (random() % 4 == 0) state.nvlink_islands = kIslands;
    state.weight = random() % 8 == 0 ? random() % 3 : 1;
    state.usable = random() % 6 != 0;
  }
  return states;
}

TEST(AnyRequest, IsPlacedValidlyWheneverOneIslandHasTheNodes) {
  for (std::uint32_t seed = 0; seed < 1500; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const RailMap map = troubled_map(random);
    const std::vector<NodeState> states = mixed_states(map, random);
    Request request = job(1 + random() % 8, random() % 4 == 0 ? kAllGpus : random() % 9);
    request.max_nodes += random() % 3 == 0 ? random() % 5 : 0;
    request.max_groups = random() % 4 == 0 ? 1 + random() % 3 : 0;
    const std::uint32_t gpus = request.gpus_per_node == kAllGpus ? 0 : request.gpus_per_node;
    const auto island_of = [&](NodeId node) { return map.at(map.at(node).group).island; };

    std::array<std::vector<NodeId>, 2> suitable;
    for (std::uint32_t node = 0; node < states.size(); ++node) {
      if (!states[node].usable || count_bits(states[node].free_gpus) < gpus) continue;
      suitable[island_of(NodeId{node})].push_back(NodeId{node});
    }
    if (random() % 3 == 0) {
      std::shuffle(suitable[0].begin(), suitable[0].end(), random);
      request.required = std::span(suitable[0]).first(std::min(suitable[0].size(), random() % 4));
      if (!request.required.empty()) suitable[1].clear();
    }

    const Placement placement = placed(map, request, states);
    const std::set<NodeId> nodes(placement.nodes.begin(), placement.nodes.end());
    ASSERT_EQ(!nodes.empty(),
              request.required.size() <= request.max_nodes &&
                  std::max(suitable[0].size(), suitable[1].size()) >= request.min_nodes);
    if (nodes.empty()) continue;
    ASSERT_EQ(nodes.size(), placement.nodes.size());
    ASSERT_GE(nodes.size(), request.min_nodes);
    ASSERT_LE(nodes.size(), request.max_nodes);
    ASSERT_THAT(nodes, ::testing::IsSubsetOf(suitable[island_of(*nodes.begin())]));
    for (const NodeId node : request.required) ASSERT_TRUE(nodes.contains(node));
    for (std::size_t rank = 0; rank < nodes.size(); ++rank) {
      const GpuMask free = states[index_of(placement.nodes[rank])].free_gpus;
      ASSERT_TRUE(has_all(free, placement.gpus[rank]));
      ASSERT_EQ(count_bits(placement.gpus[rank]),
                request.gpus_per_node == kAllGpus ? count_bits(free) : gpus);
    }
  }
}

struct MeasuredCase {
  const char* name;
  FabricSpec spec;
};

// docs/benchmarks.md quotes what this prints.
TEST(AnyRequest, IsCloseToTheOptimumWhereDistancesAreMeasured) {
  const std::array<MeasuredCase, 3> cases{{
      {"Dragonfly+", {.layout = Layout::DragonflyPlus, .pods = 4, .groups = 3}},
      {"torus", {.layout = Layout::Torus, .pods = 3, .groups = 4}},
      {"irregular", {.layout = Layout::Irregular, .groups = 16}},
  }};
  constexpr int kTrials = 200;
  for (auto [name, spec] : cases) {
    spec.nodes_per_group = 3;
    spec.rails = 1;
    const RailMap map = generated_map(spec);
    ASSERT_FALSE(overall_fabric(map).hierarchical) << name;
    const Oracle oracle(map);
    Placer placer(map);
    std::mt19937 random(1);
    int optimal = 0;
    double worst = 0;
    for (int trial = 0; trial < kTrials; ++trial) {
      std::vector<NodeState> states = idle_states(map);
      for (std::size_t node = 16; node < states.size(); ++node) states[node].usable = false;
      std::shuffle(states.begin(), states.end(), random);
      const std::uint32_t count = 2 + random() % 9;
      Placement placement = placed(placer, job(count), states);
      ASSERT_FALSE(placement.nodes.empty());
      ASSERT_NEAR(placement.cost.pair_hops, oracle.pair_hops(placement.nodes), 1e-9) << name;
      ASSERT_NEAR(placement.cost.ring_hops, oracle.ring_hops(placement.nodes), 1e-9) << name;
      const double gap = placement.cost.pair_hops - oracle.least_pair_hops(states, count);
      optimal += gap < 1e-9 ? 1 : 0;
      worst = std::max(worst, gap);
    }
    std::printf("%s: optimal in %d of %d, worst gap %.3f hops\n", name, optimal, kTrials, worst);
    EXPECT_GE(optimal, kTrials * 95 / 100) << name;
    EXPECT_LE(worst, 0.15) << name;
  }
}

}  // namespace
TEST(AnyRequest, APlacementDoesNotDependOnEarlierCalls) {
  for (const auto& [hierarchical, racks] : {std::pair(true, 0), {false, 0}, {true, 5}}) {
    std::mt19937 random(1);
    RailMap map = tree_map(random_pods(random, 100));
    map.fabrics[0].hierarchical = hierarchical;
    map.domains.resize(racks);
    for (int i = 0; i < 9 * racks; ++i) map.nodes.at(i).domain = static_cast<DomainId>(i / 9);
    cross(map, 7, 0, 1);
    map.nodes[20].ports[3].health = Health::Slow;
    // Thin uplinks, so that rivals are priced too.
    for (Node& node : map.nodes) {
      for (RailPort& port : node.ports) port.rate = {4, Speed::EDR};
    }
    for (Switch& leaf : map.switches) leaf = {.tier = 1, .uplink_gbps = 50. + random() % 100};
    const ParallelLayout layout = parse_layout("ep=16,dp=3,pp=4");
    std::vector<NodeState> states = idle_states(map);
    const Placer used(map);
    for (int round = 0; round < 60; ++round) {
      for (NodeState& state : states) {
        state.busy_until = random() % 2 * (random() % 9000);
        state.free_gpus = state.busy_until == 0 ? 0xff : random() % 0xff;
        state.weight = random() % 20 == 0;
      }
      Request request = job(1 + random() % 30, 1 << random() % 4);
      request.time_limit = 90'000;
      request.max_groups = random() % 3;
      if (round % 2 == 0) request.layout = &layout;
      if (round % 3 == 0) request.spares = request.min_nodes / 8;
      const Placement first = placed(map, request, states);
      const Placement later = placed(used, request, states);
      EXPECT_EQ(later.nodes, first.nodes);
      EXPECT_EQ(later.gpus, first.gpus);
      EXPECT_EQ(later.cost.ideal_pair_hops, first.cost.ideal_pair_hops);
      EXPECT_EQ(later.cost.slowdown, first.cost.slowdown);
    }
  }
}

TEST(AnyRequest, RememberedIdealsAreThoseOfTheirOwnShapes) {
  std::mt19937 random(1);
  RailMap map = tree_map(random_pods(random, 100));
  map.domains.resize(7);
  for (int i = 0; i < 63; ++i) map.nodes.at(i).domain = static_cast<DomainId>(i / 9);
  const placing::Geometry geometry(map);
  const placing::Ideals used(geometry);
  // More shapes than are kept, with layouts that have one address and different sizes.
  for (int round = 0; round < 1500; ++round) {
    const std::uint32_t ring = 2 + random() % 5;
    const std::uint32_t nodes = ring * (1 + random() % 10);
    const ParallelLayout layout =
        parse_layout("dp=" + std::to_string(ring) + ",pp=" + std::to_string(nodes / ring));
    const std::uint32_t kind = random() % 3;
    const placing::Shape shape{nodes, std::array{1U, 2U, 3U, ring}[random() % 4],
                               kind == 1 ? &layout : nullptr, kind == 2};
    ASSERT_EQ(used.anywhere(shape).value().split,
              placing::Ideals(geometry).anywhere(shape).value().split);
  }
}

}  // namespace railyard::testing
