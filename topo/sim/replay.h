// Runs a workload through the placement engine, or a model of stock Slurm, on a simulated clock.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "topo/place/cost.h"
#include "topo/place/request.h"
#include "topo/sim/workload.h"

namespace railyard {

/// Two models of stock Slurm, and Railyard with each value of --rails that places jobs.
enum class Policy : std::uint8_t { TreeModel, BlockModel, Now, Auto, Strict };
inline constexpr std::array<std::string_view, 5> kPolicyNames{"tree-model", "block-model", "now",
                                                              "auto", "strict"};

struct ReplayOptions {
  Policy policy = Policy::Auto;
  PlaceSettings settings;
  /// Every node has so many; 0 goes by the map.
  std::uint32_t node_gpus = 0;
  /// After each event, so many jobs at the head of the queue are tried in order.
  std::uint32_t depth = 30;
  /// Slurm's bf_window.
  Seconds window = 24 * 3600;
};

struct JobOutcome {
  /// Empty when the policy could not start the job even on an empty cluster.
  std::optional<double> start;
  /// The seconds before `start` at which the job could have started but chose to wait.
  double deferred = 0;
  /// In rank order.
  std::vector<NodeId> nodes;
  std::vector<GpuMask> gpus;
  /// Its slowdown is that at the start, for tasks in the order that the policy gives them.
  Cost cost;
};

/// One outcome for each job. `progress`, if given, hears how many are settled so far.
///
/// A job that does not fit reserves nothing. One that waits for a better placement keeps one
/// placement's GPUs, as it would under the plugin.
std::vector<JobOutcome> replay(const RailMap& map, std::span<const ReplayJob> jobs,
                               const ReplayOptions& options,
                               const std::function<void(std::size_t)>& progress = {});

/// Hops and shares are weighted by the GPU time of multi-node jobs.
struct ReplaySummary {
  std::size_t started = 0;
  std::size_t never_started = 0;
  double pair_hops = 0;
  double excess_pair_hops = 0;
  /// With no excess.
  double ideal_share = 1;
  /// Among those that take part of each node.
  double aligned_share = 1;
  /// Spent on nodes that have an unhealthy rail, whether the job uses that rail or not.
  double unhealthy_share = 0;
  double mean_wait = 0;
  double gpu_weighted_wait = 0;
  double longest_deferral = 0;
  /// Of all GPUs, from the first submission to the last.
  double utilization = 0;
  double slowdown = 1;
  double worst_slowdown = 1;
};

ReplaySummary summarize(const RailMap& map, std::span<const ReplayJob> jobs,
                        std::span<const JobOutcome> outcomes, std::uint32_t node_gpus);

}  // namespace railyard
