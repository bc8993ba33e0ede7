#include "plugin/engine/demand.h"

#include <gtest/gtest.h>

namespace railyard {
namespace {

constexpr std::uint32_t kAnyCount = 500000;

struct DemandCase {
  const char* options;
  railyard_job job;
  std::vector<Demand> expected;
};

TEST(Demand, SpreadsEachFormOfRequestOverNodesOf8GpusAnd32Cpus) {
  const std::vector<railyard_node> nodes(16, {.cpus = 32, .memory = 64000, .fitting_gpus = 0xff});
  const DemandCase cases[] = {
      {"-N4 --gpus-per-node=2 --mem=5",
       {.min_nodes = 4, .max_nodes = 4, .gpus_per_node = 2, .memory_per_node = 5},
       {{4, 4, 2, 1, 5}}},
      {"-N2-6 --gpus-per-node=8",
       {.min_nodes = 2, .max_nodes = 6, .wanted_nodes = 6, .gpus_per_node = 8},
       {{2, 6, 8, 1, 0}}},
      {"-N2-4 -n64",
       {.min_nodes = 2, .max_nodes = 4, .wanted_nodes = 4, .tasks = 64},
       {{4, 4, 0, 16, 0}, {2, 4, 0, 32, 0}}},
      {"-n96", {.min_nodes = 1, .max_nodes = kAnyCount, .tasks = 96}, {{3, 3, 0, 32, 0}}},
      {"-n6 -c12",
       {.min_nodes = 1, .max_nodes = kAnyCount, .tasks = 6, .cpus_per_task = 12},
       {{3, 3, 0, 24, 0}}},
      {"-n8 --mem-per-cpu=20000",
       {.min_nodes = 1, .max_nodes = kAnyCount, .tasks = 8, .memory_per_cpu = 20000},
       {{3, 3, 0, 3, 60000}}},
      {"-n96 --overcommit",
       {.min_nodes = 1, .max_nodes = kAnyCount, .tasks = 96, .overcommit = true},
       {{1, 1, 0, 1, 0}}},
      {"--gpus=4",
       {.min_nodes = 1, .max_nodes = kAnyCount, .gpus = 4},
       {{1, 1, 4, 1, 0}, {2, 2, 2, 1, 0}, {4, 4, 1, 1, 0}}},
      {"--gpus=4 -n1",
       {.min_nodes = 1, .max_nodes = kAnyCount, .tasks = 1, .gpus = 4},
       {{1, 1, 4, 1, 0}}},
      {"--gpus=20 -N3", {.min_nodes = 3, .max_nodes = 3, .gpus = 20}, {{3, 3, 7, 1, 0}}},
      {"--gpus=12 --gpus-per-node=4",
       {.min_nodes = 1, .max_nodes = kAnyCount, .gpus = 12, .gpus_per_node = 4},
       {{3, 3, 4, 1, 0}}},
      {"-N2 -n4 --gpus-per-task=3 --cpus-per-gpu=2 --mem-per-gpu=10",
       {.min_nodes = 2,
        .max_nodes = 2,
        .tasks = 4,
        .cpus_per_gpu = 2,
        .gpus_per_task = 3,
        .memory_per_gpu = 10},
       {{2, 2, 6, 12, 60}}},
      {"--sockets-per-node=2 --gpus-per-socket=3",
       {.min_nodes = 1, .max_nodes = 1, .gpus_per_socket = 3, .sockets_per_node = 2},
       {{1, 1, 6, 1, 0}}},
      {"--gpus-per-node=9", {.min_nodes = 1, .max_nodes = kAnyCount, .gpus_per_node = 9}, {}},
      {"absurd counts",
       {.min_nodes = 1,
        .max_nodes = kAnyCount,
        .tasks = UINT32_MAX,
        .cpus_per_task = UINT32_MAX,
        .gpus_per_task = UINT32_MAX},
       {}},
  };
  std::vector<Demand> demands;
  for (const DemandCase& each : cases) {
    demands = list_demands(each.job, nodes);
    EXPECT_EQ(demands, each.expected) << each.options;
  }
}

TEST(Demand, CountsCoresForAJobThatUsesOneThreadOfEach) {
  const std::vector<railyard_node> nodes(4, {.cpus = 64, .idled_threads = 1});
  std::vector<Demand> demands;
  demands = list_demands({.min_nodes = 1, .max_nodes = kAnyCount, .tasks = 60}, nodes);
  EXPECT_EQ(demands, (std::vector<Demand>{{2, 2, 0, 30, 0}}));
}

}  // namespace
}  // namespace railyard
