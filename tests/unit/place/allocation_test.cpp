// The engine runs under slurmctld's locks, where it must not allocate.

#include <gtest/gtest.h>

#include <cstdlib>

#include "tests/support/clusters.h"
#include "topo/place/waiting.h"

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) && !defined(__clang__)

namespace {
std::size_t allocations_so_far = 0;
}  // namespace

[[gnu::noinline]] void* operator new(std::size_t size) {
  ++allocations_so_far;
  void* memory = std::malloc(size);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

namespace railyard::testing {

TEST(Allocation, NoCallAllocatesOnceTheResultsHaveRoom) {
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
    Placer placer(map);
    Placement placement;
    placement.reserve(states.size());

    const std::size_t before = allocations_so_far;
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
      placer.place(request, states, placement);
    }
    EXPECT_EQ(allocations_so_far, before);
  }
}

}  // namespace railyard::testing

#else

TEST(Allocation, NoCallAllocatesOnceTheResultsHaveRoom) {
  GTEST_SKIP() << "a sanitizer may have its own operator new";
}

#endif
