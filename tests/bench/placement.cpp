// The time of one call of the placement engine, and the engine's memory, from 1,024 to 65,536
// nodes. The cluster is 30% idle and 20% part-used, with a slow rail on 1% of the nodes.

#include <benchmark/benchmark.h>
#include <malloc.h>

#include <algorithm>
#include <ctime>
#include <map>
#include <random>
#include <string>

#include "tests/support/maps.h"
#include "topo/place/waiting.h"

namespace railyard {
namespace {

constexpr std::uint32_t kGroupSize = 32;
constexpr std::uint32_t kLeastPod = 512;
constexpr std::uint32_t kMostPods = 16;
constexpr Seconds kDay = 86400;

const RailMap& map_of(std::uint32_t nodes) {
  static std::map<std::uint32_t, RailMap> maps;
  const auto [found, is_new] = maps.try_emplace(nodes);
  if (is_new) {
    const std::uint32_t pods = std::min(nodes / kLeastPod, kMostPods);
    RailMap& map = found->second = testing::generated_map(
        {.pods = pods, .groups = nodes / kGroupSize / pods, .nodes_per_group = kGroupSize});
    for (std::size_t node = 0; node < nodes; node += 100) {
      map.nodes[node].ports[node / 100 % 8].health = Health::Slow;
    }
  }
  return found->second;
}

/// 30% are idle, 20% are used in part and the rest are full.
NodeState random_state(std::mt19937& random) {
  const std::uint32_t draw = random() % 10;
  NodeState state{.free_gpus = 0xff, .gpu_count = 8, .usable = draw < 5, .eligible = true};
  if (draw < 3) return state;
  state.free_gpus = state.usable ? random() % 0xff : 0;
  state.busy_until = 1 + random() % kDay;
  return state;
}

double thread_microseconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

double heap_mebibytes() {
  const auto heap = mallinfo2();
  return static_cast<double>(heap.uordblks + heap.hblkhd) / (1 << 20);
}

struct JobShape {
  const char* name;
  /// 0 for an eighth of the cluster.
  std::uint32_t nodes;
  std::uint32_t gpus;
  bool waits = false;
};

void measure(benchmark::State& run, JobShape shape) {
  const RailMap& map = map_of(run.range(0));
  const double heap_before = heap_mebibytes();
  Placer placer(map);
  run.counters["MiB"] = heap_mebibytes() - heap_before;

  std::mt19937 random(1);
  std::vector<NodeState> states(map.nodes.size());
  std::generate(states.begin(), states.end(), [&] { return random_state(random); });
  const std::uint32_t nodes = shape.nodes != 0 ? shape.nodes : states.size() / 8;
  const Request request{
      .min_nodes = nodes, .max_nodes = nodes, .gpus_per_node = shape.gpus, .time_limit = kDay};
  std::vector<double> times;
  while (run.KeepRunning()) {
    for (std::size_t i = 0; i < states.size() / 50; ++i) {
      states[random() % states.size()] = random_state(random);
    }
    const double start = thread_microseconds();
    const std::optional<Placement> placement = placer.place({request, states});
    if (!placement) return run.SkipWithError("no placement");
    if (shape.waits) plan_wait(placer, {.wait_factor = 1}, {}, {request, states}, *placement);
    times.push_back(thread_microseconds() - start);
    run.SetIterationTime(times.back() / 1e6);
  }
  std::sort(times.begin(), times.end());
  run.counters["p50_us"] = times[times.size() / 2];
  run.counters["p99_us"] = times[times.size() * 99 / 100];
}

}  // namespace
}  // namespace railyard

int main(int argc, char** argv) {
  for (const railyard::JobShape shape : {railyard::JobShape{"1x1", 1, 1},
                                         {"8x8", 8, 8},
                                         {"8x4", 8, 4},
                                         {"64x8", 64, 8},
                                         {"64x8-waiting", 64, 8, true},
                                         {"eighth", 0, 8}}) {
    benchmark::RegisterBenchmark(shape.name, railyard::measure, shape)
        ->RangeMultiplier(4)
        ->Range(1024, 65536)
        ->Iterations(300)
        ->UseManualTime()
        ->Unit(benchmark::kMicrosecond);
  }
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::RunSpecifiedBenchmarks();
}
