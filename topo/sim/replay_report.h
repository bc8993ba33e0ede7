// What `railyard replay` prints and writes.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "topo/sim/replay.h"
#include "topo/sim/replay_price.h"
#include "topo/sim/trace_placements.h"

namespace railyard {

struct PolicyResult {
  Policy policy = Policy::Auto;
  ReplaySummary summary;
  /// Against the first policy.
  ReplayPrice price;
};

struct ReplayReport {
  std::size_t jobs = 0;
  std::size_t without_gpus = 0;
  std::size_t never_ran = 0;
  std::size_t nodes = 0;
  std::uint32_t node_gpus = 0;
  std::vector<PolicyResult> results;
  RealPlacements real;
};

std::string to_table(const ReplayReport& report);
std::string to_json(const ReplayReport& report);

inline constexpr std::string_view kJobRowsHeader =
    "policy,id,submit,start,end,time_limit,deferred,nodes,gpus,pair_hops,excess_pair_hops,"
    "ring_hops,aligned,slowdown\n";

/// A CSV row for each job.
std::string to_job_rows(const RailMap& map, Policy policy, std::span<const ReplayJob> jobs,
                        std::span<const JobOutcome> outcomes);

}  // namespace railyard
