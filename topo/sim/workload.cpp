#include "topo/sim/workload.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "topo/base/bits.h"
#include "topo/base/error.h"
#include "topo/model/map_queries.h"

namespace railyard {
namespace {

/// Seeds a Mersenne Twister as Python does: by its authors' init_by_array, with a key of one word.
struct PythonSeed {
  using result_type = std::uint32_t;
  std::uint32_t key;

  template <typename Iterator>
  void generate(Iterator state, Iterator end) const {
    const std::uint32_t size = end - state;
    const auto mixed = [&](std::uint32_t i) -> std::uint32_t {
      return state[i - 1] ^ (state[i - 1] >> 30);
    };
    state[0] = 19650218;
    for (std::uint32_t i = 1; i < size; ++i) state[i] = 1812433253U * mixed(i) + i;
    for (std::uint32_t step = 0, i = 1; step < 2 * size - 1; ++step) {
      state[i] = step < size ? (state[i] ^ (mixed(i) * 1664525U)) + key
                             : (state[i] ^ (mixed(i) * 1566083941U)) - i;
      if (++i < size) continue;
      state[0] = state[size - 1];
      i = 1;
    }
    state[0] = 0x80000000U;
  }
};

class PythonRandom {
 public:
  explicit PythonRandom(std::uint32_t key) {
    PythonSeed seed{key};
    engine_.seed(seed);
  }

  /// From 0 up to 1, with 53 bits.
  double next() {
    const auto high = static_cast<double>(engine_() >> 5);
    return (high * 0x1p26 + static_cast<double>(engine_() >> 6)) * 0x1p-53;
  }

 private:
  std::mt19937 engine_;
};

std::uint32_t divide_up(std::uint32_t a, std::uint32_t b) { return (std::uint64_t{a} + b - 1) / b; }

void set_arrivals(std::span<ReplayJob> jobs, double load, double gpus) {
  double work = 0;
  for (const ReplayJob& job : jobs) work += job.duration * job.nodes * job.gpus_per_node;
  const double first = jobs.front().submit;
  const double span = jobs.back().submit - first;
  for (ReplayJob& job : jobs) {
    job.submit -= first;
    if (load > 0 && span > 0) job.submit = job.submit / span * work / (gpus * load);
  }
}

}  // namespace

std::vector<ReplayJob> make_workload(std::span<const TraceJob> trace,
                                     const WorkloadOptions& options, std::uint32_t cluster_gpus,
                                     std::uint32_t gpus_per_node) {
  PythonRandom chance(options.skip);
  PythonRandom slack(1);
  std::vector<ReplayJob> jobs;
  std::uint32_t skipped = 0;
  for (const TraceJob& record : trace) {
    if (record.duration < options.shortest) continue;
    if (skipped < options.skip) {
      ++skipped;
      continue;
    }
    std::uint32_t count = std::max(record.nodes.value_or(1), divide_up(record.gpus, gpus_per_node));
    const bool divisible =
        record.gpus % 2 == 0 && (record.gpus == gpus_per_node || 2 * record.gpus == gpus_per_node);
    if (!record.nodes && divisible && chance.next() < options.spread) count = 2;
    const double hours = std::ceil(record.duration * (1.2 + (4 - 1.2) * slack.next()) / 3600);
    jobs.push_back({record.id, record.submit, record.duration,
                    record.time_limit.value_or(static_cast<Seconds>(std::max(hours, 1.0)) * 3600),
                    count, divide_up(record.gpus, count), record.hosts});
    if (jobs.size() == options.jobs) break;
  }
  if (!jobs.empty()) set_arrivals(jobs, options.load, cluster_gpus);
  return jobs;
}

std::uint32_t usual_node_gpus(const RailMap& map, std::uint32_t given) {
  if (given != 0) return given;
  std::array<std::size_t, kMaxGpusPerNode + 1> nodes{};
  for (const Node& node : map.nodes) ++nodes[std::min(node.gpu_ports.size(), kMaxGpusPerNode)];
  const auto commonest = std::max_element(nodes.begin() + 1, nodes.end());
  return *commonest > 0 ? commonest - nodes.begin() : 8;
}

std::vector<NodeState> idle_nodes(const RailMap& map, std::uint32_t given) {
  const std::uint32_t usual = usual_node_gpus(map, given);
  // Where no inventory has a GPU, they say nothing of the nodes' GPUs.
  const bool known =
      std::ranges::any_of(map.nodes, [](const Node& node) { return !node.gpu_ports.empty(); });
  std::vector<NodeState> states;
  states.reserve(map.nodes.size());
  for (const Node& node : map.nodes) {
    const std::uint8_t gpus = given != 0 || !known ? usual : gpu_count_of(node).value_or(usual);
    states.push_back(
        {.free_gpus = first_bits(gpus), .gpu_count = gpus, .usable = true, .eligible = true});
  }
  return states;
}

std::uint32_t total_gpus(std::span<const NodeState> states) {
  std::uint32_t gpus = 0;
  for (const NodeState& state : states) gpus += state.gpu_count;
  return gpus;
}

std::vector<NodeId> permitted_nodes(std::span<const NodeState> states, std::uint32_t gpus) {
  std::vector<NodeId> nodes;
  for (std::uint32_t node = 0; node < states.size(); ++node) {
    const bool fits = gpus == kAllGpus || gpus <= states[node].gpu_count;
    if (fits && states[node].eligible) nodes.push_back(NodeId{node});
  }
  return nodes;
}

}  // namespace railyard
