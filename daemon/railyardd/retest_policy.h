// Which nodes railyardd retests, with which partners, and what a result changes. No I/O.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "topo/health/probe_verdict.h"
#include "topo/health/settings.h"
#include "topo/slurm/client.h"
#include "topo/store/probe_records.h"

namespace railyard {

/// Takes the new requests from the jobs' comments, and forgets the sound nodes that no job names
/// and that were not tested within RetestInterval. Names that the job or the map lacks are ignored.
void take_requests(std::span<const JobComment> jobs, const RailMap& map,
                   const ProbeSettings& settings, std::int64_t now, RetestRecords& records);

/// A requested or watched node waits RetestInterval after its last retest, since each runs the
/// site's prolog. A request for a convicted node, as after a repair, waits a minute at most.
bool retest_is_due(const RetestRecord& record, const ProbeSettings& settings, std::int64_t now);

/// It is unsettled, and is to be retested before its turn if it and a partner are idle now.
bool awaits_idle_retest(const RetestRecord& record, std::int64_t now);

/// Slurm's record of each node of the map, by NodeId; null where Slurm has none.
using SlurmView = std::vector<const SlurmNode*>;
SlurmView slurm_view(const RailMap& map, std::span<const SlurmNode> nodes);

/// One run of the probe.
struct RetestBatch {
  /// Of one group.
  std::vector<NodeId> suspects;
  std::vector<NodeId> partners;
};

/// At most 8 batches of 16 suspects, the longest waiting first, with no node in two. Only nodes
/// that respond take part. Partners are sound, of the same group if it has enough, and idle first.
/// A batch that can settle whether a port is slow is kept free of busy nodes as far as it needs.
std::vector<RetestBatch> plan_retests(const RailMap& map, const SlurmView& slurm,
                                      const RetestRecords& records, const ProbeSettings& settings,
                                      std::int64_t now);

/// Lets the due nodes wait another turn when none could be planned. A request stands for as long as
/// Slurm has the node.
void postpone_retests(const RailMap& map, const SlurmView& slurm, const ProbeSettings& settings,
                      std::int64_t now, RetestRecords& records);

/// One run of the probe, with Slurm's nodes as they were on either side of it.
struct RetestRun {
  RetestBatch batch;
  ProbeReport report;
  SlurmView before;
  SlurmView after;
};

struct RetestOutcome {
  /// Every port that was tested on them is ok.
  std::vector<NodeId> cleared;
  /// Found bad just now.
  std::vector<NodeId> convicted;
  std::vector<std::string> log;
};

/// Stores what the report says of the batch's own nodes. An inconclusive port stays as it was, and
/// so does a slow one where a job's traffic could be the cause. A run that failed to start or was
/// cut short leaves the requests standing.
RetestOutcome record_retest(const RailMap& map, const RetestRun& run, std::int64_t now,
                            RetestRecords& records);

}  // namespace railyard
