#include <algorithm>

#include "topo/model/map_queries.h"
#include "topo/sim/place_input.h"
#include "topo/sim/replay.h"

namespace railyard {
namespace {

class WeightedMean {
 public:
  void add(double value, double weight) {
    sum_ += value * weight;
    weight_ += weight;
  }
  double value_or(double fallback) const { return weight_ > 0 ? sum_ / weight_ : fallback; }

 private:
  double sum_ = 0;
  double weight_ = 0;
};

double unhealthy_share(const RailMap& map, std::span<const NodeId> nodes) {
  const auto unhealthy =
      std::ranges::count_if(nodes, [&](NodeId node) { return !is_healthy(map.at(node)); });
  return static_cast<double>(unhealthy) / static_cast<double>(nodes.size());
}

}  // namespace

ReplaySummary summarize(const RailMap& map, std::span<const ReplayJob> jobs,
                        std::span<const JobOutcome> outcomes, std::uint32_t node_gpus) {
  const std::vector<NodeState> idle = idle_nodes(map, node_gpus);
  ReplaySummary summary;
  WeightedMean hops, excess, ideal, aligned, unhealthy, wait, gpu_wait, slowdown;
  const double window = jobs.empty() ? 0 : jobs.back().submit;
  double busy = 0;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    const ReplayJob& job = jobs[i];
    const JobOutcome& outcome = outcomes[i];
    if (!outcome.start) continue;
    const double start = *outcome.start;
    ++summary.started;
    wait.add(start - job.submit, 1);
    gpu_wait.add(start - job.submit, job.gpus());
    summary.longest_deferral = std::max(summary.longest_deferral, outcome.deferred);
    busy += job.gpus() * std::clamp(window - start, 0.0, job.duration);
    if (job.nodes == 1) continue;
    const double gpu_time = job.gpus() * job.duration;
    hops.add(outcome.cost.pair_hops, gpu_time);
    slowdown.add(outcome.cost.slowdown, gpu_time);
    summary.worst_slowdown = std::max(summary.worst_slowdown, outcome.cost.slowdown);
    excess.add(outcome.cost.excess(), gpu_time);
    ideal.add(outcome.cost.excess() == 0 ? 1 : 0, gpu_time);
    unhealthy.add(unhealthy_share(map, outcome.nodes), gpu_time);
    if (job.gpus_per_node < idle[index_of(outcome.nodes[0])].gpu_count)
      aligned.add(outcome.cost.aligned ? 1 : 0, gpu_time);
  }
  summary.never_started = jobs.size() - summary.started;
  summary.pair_hops = hops.value_or(0);
  summary.excess_pair_hops = excess.value_or(0);
  summary.slowdown = slowdown.value_or(1);
  summary.ideal_share = ideal.value_or(1);
  summary.aligned_share = aligned.value_or(1);
  summary.unhealthy_share = unhealthy.value_or(0);
  summary.mean_wait = wait.value_or(0);
  summary.gpu_weighted_wait = gpu_wait.value_or(0);
  if (window > 0) summary.utilization = busy / window / total_gpus(idle);
  return summary;
}

}  // namespace railyard
