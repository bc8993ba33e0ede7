// Who pays for a policy in a replay.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "topo/sim/replay.h"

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

struct ReplayPrice {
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
ReplayPrice price_of(std::span<const ReplayJob> jobs, std::span<const JobOutcome> outcomes,
                     std::span<const JobOutcome> baseline);

}  // namespace railyard
