// Runs a workload through the placement engine, or a model of stock Slurm, on a simulated clock.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "topo/history/gain.h"
#include "topo/place/cost.h"
#include "topo/place/request.h"
#include "topo/sim/stock_model.h"
#include "topo/sim/workload.h"

namespace railyard {

/// Models of stock Slurm with topology/tree, with topology/block, and with the tree and every job's
/// --switches at its least. Then Railyard, with each value of --rails that places jobs.
enum class Policy : std::uint8_t { TreeModel, BlockModel, SwitchesModel, Now, Auto, Strict };
inline constexpr std::array<std::string_view, 6> kPolicyNames{
    "tree-model", "block-model", "switches-model", "now", "auto", "strict"};

inline bool is_model(Policy policy) { return policy < Policy::Now; }

struct ReplayOptions {
  Policy policy = Policy::Auto;
  PlaceSettings settings;
  /// Every node has so many; 0 goes by the map.
  std::uint32_t node_gpus = 0;
  /// After each event, so many jobs at the head of the queue are tried in order.
  std::uint32_t depth = 30;
  /// Slurm's bf_window.
  Seconds window = 24 * 3600;
  /// Slurm's max_switch_wait.
  Seconds switch_wait = 300;
  Routing routing = Routing::Unknown;
  /// Otherwise each job runs for its duration times its slowdown.
  bool fixed_durations = false;
  /// The topology that the models of stock Slurm go by. If it is empty, they know the map's groups.
  std::vector<StockLeaf> stock_leaves;
};

struct JobOutcome {
  /// Empty when the policy could not start the job even on an empty cluster.
  std::optional<double> start;
  /// The seconds before `start` at which the job could have started but chose to wait.
  double deferred = 0;
  /// How long it ran.
  double duration = 0;
  /// The GPU time that stood idle while it had room but did not start: all that it kept, or if it
  /// kept nothing, its share of the free GPUs that such jobs could have used.
  double idled_gpu_seconds = 0;
  /// In rank order.
  std::vector<NodeId> nodes;
  std::vector<GpuMask> gpus;
  /// Its slowdown is that at the start, for tasks in the order that the policy gives them.
  Cost cost;
};

LostTime lost_by(const ReplayJob& job, const JobOutcome& outcome);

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
  /// In no more NVLink domains than the ideal.
  double fewest_domains_share = 1;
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
  LostTime lost;
};

ReplaySummary summarize(const RailMap& map, std::span<const ReplayJob> jobs,
                        std::span<const JobOutcome> outcomes, std::uint32_t node_gpus);

}  // namespace railyard
