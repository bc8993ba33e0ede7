// What `railyard replay` prints and writes.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "topo/json/view.h"
#include "topo/model/rail_map.h"
#include "topo/sim/replay.h"
#include "topo/sim/trace.h"

namespace railyard {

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

/// Who pays for a policy.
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

struct PolicyResult {
  Policy policy = Policy::Auto;
  ReplaySummary summary;
  /// Against the first policy.
  Delays delays;
  /// The first policy stands for stock Slurm in it. A job that either leaves out does not count.
  Gain gain;
};

/// Sets the policies' replays of one workload side by side.
struct ReplayReport {
  const RailMap& map;
  const Trace& trace;
  /// Not empty.
  std::span<const ReplayJob> jobs;
  /// As in ReplayOptions.
  std::uint32_t node_gpus = 0;
  /// The outcomes of the first policy, which the others are compared with.
  std::vector<JobOutcome> baseline;
  std::vector<PolicyResult> results;

  void add(Policy policy, const std::vector<JobOutcome>& outcomes);
};

/// It must have a result.
void show_report(View& view, const ReplayReport& report);

inline constexpr std::string_view kJobRowsHeader =
    "policy,id,submit,start,end,time_limit,deferred,nodes,gpus,pair_hops,excess_pair_hops,"
    "ring_hops,aligned,slowdown\n";

/// A CSV row for each job.
std::string to_job_rows(const RailMap& map, Policy policy, std::span<const ReplayJob> jobs,
                        std::span<const JobOutcome> outcomes);

}  // namespace railyard
