// What `railyard replay` prints and writes.
#pragma once

#include <json/value.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "topo/json/view.h"
#include "topo/model/rail_map.h"
#include "topo/sim/replay.h"
#include "topo/sim/workload.h"

namespace railyard {

// Who pays for a policy in a replay.

/// From submission to start, in seconds. Percentiles are by nearest rank.
struct WaitsOfSize {
  /// The jobs of more than half so many nodes, and at most so many. It is a power of two.
  std::uint32_t most_nodes = 1;
  std::size_t jobs = 0;
  double median = 0;
  double p95 = 0;
  double longest = 0;
};

struct LateJob {
  std::string id;
  std::uint32_t nodes = 0;
  double duration = 0;
  /// How much later it starts than under the baseline.
  double delay = 0;
  double deferred = 0;
};

struct Delays {
  std::vector<WaitsOfSize> waits;
  /// The jobs that chose to wait.
  std::size_t deferred_jobs = 0;
  /// Chosen waiting over run time, both in node time of the multi-node jobs.
  double deferred_share = 0;
  /// Among the jobs that chose to wait, of that wait over the job's own run time.
  double deferral_ratio_p95 = 0;
  /// The few with the longest delay, the longest first.
  std::vector<LateJob> latest;
};

/// `baseline` has the outcomes of the same jobs under the policy to compare with.
Delays delays_of(std::span<const ReplayJob> jobs, std::span<const JobOutcome> outcomes,
                 std::span<const JobOutcome> baseline);

// What a trace says of where its jobs really ran, and of the kinds of node that they had.

/// Of the multi-node jobs that have a NodeList, weighted by GPU time as in ReplaySummary. A trace
/// does not say which GPUs a job had, so this takes each to have used all rails.
struct RealPlacements {
  std::size_t scored = 0;
  /// Those with a node that the map lacks, or with a list that cannot be read or was cut short.
  std::size_t unscored = 0;
  double pair_hops = 0;
  double excess_pair_hops = 0;
  double ideal_share = 0;

  bool any() const { return scored + unscored > 0; }
};

RealPlacements score_real_placements(const RailMap& map, std::span<const ReplayJob> jobs,
                                     std::uint32_t node_gpus);

/// A replay knows no partitions. Empty unless the map's nodes differ in their numbers of GPUs.
std::string mixed_nodes_warning(const RailMap& map, std::uint32_t node_gpus);

/// `baseline` is as for delays_of. A job that either leaves out does not count.
Gain gain_of(std::span<const ReplayJob> jobs, std::span<const JobOutcome> outcomes,
             std::span<const JobOutcome> baseline);

struct PolicyResult {
  Policy policy = Policy::Auto;
  ReplaySummary summary;
  /// Against the first policy.
  Delays delays;
  /// The first policy stands for stock Slurm in it.
  Gain gain;
};

struct ReplayReport {
  std::size_t jobs = 0;
  std::size_t without_gpus = 0;
  std::size_t never_ran = 0;
  std::size_t nodes = 0;
  std::uint32_t node_gpus = 0;
  /// The seconds of the cluster's life that the jobs stand for.
  double span = 0;
  std::vector<PolicyResult> results;
  RealPlacements real;
};

void show_report(View& view, const ReplayReport& report);

inline constexpr std::string_view kJobRowsHeader =
    "policy,id,submit,start,end,time_limit,deferred,nodes,gpus,pair_hops,excess_pair_hops,"
    "ring_hops,aligned,slowdown\n";

/// A CSV row for each job.
std::string to_job_rows(const RailMap& map, Policy policy, std::span<const ReplayJob> jobs,
                        std::span<const JobOutcome> outcomes);

}  // namespace railyard
