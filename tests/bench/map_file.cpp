// Writing and loading map.json, against jsoncpp's parse of the same text.
#include <benchmark/benchmark.h>
#include <malloc.h>

#include <map>

#include "tests/support/maps.h"
#include "topo/json/json.h"
#include "topo/store/map_json.h"

namespace railyard {
namespace {

const RailMap& map_of_size(std::uint32_t nodes) {
  static std::map<std::uint32_t, RailMap> maps;
  if (!maps.contains(nodes)) {
    maps[nodes] =
        testing::generated_map({.pods = nodes / 1024, .groups = 32, .nodes_per_group = 32});
  }
  return maps[nodes];
}

double heap_megabytes() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<double>(heap.uordblks + heap.hblkhd) / 1e6;
}

void write_map(benchmark::State& state) {
  const RailMap& map = map_of_size(state.range());
  while (state.KeepRunning()) {
    state.counters["file_MB"] = static_cast<double>(to_map_json(map).size()) / 1e6;
  }
}

template <auto Parse>
void load(benchmark::State& state) {
  const std::string text = to_map_json(map_of_size(state.range()));
  while (state.KeepRunning()) {
    const double before = heap_megabytes();
    const auto loaded = Parse(text, "map.json");
    state.counters["heap_MB"] = heap_megabytes() - before;
  }
}

BENCHMARK(write_map)->Arg(1024)->Arg(65536)->Unit(benchmark::kMillisecond);
BENCHMARK(load<parse_map_json>)->Arg(1024)->Arg(65536)->Unit(benchmark::kMillisecond);
BENCHMARK(load<parse_json>)->Arg(1024)->Arg(65536)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace railyard

BENCHMARK_MAIN();
