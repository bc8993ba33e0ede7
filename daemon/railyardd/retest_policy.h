// Which nodes railyardd retests, with which partners, and what a result changes. No I/O.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/cli/slurm.h"
#include "daemon/railyardd/retest_records.h"
#include "topo/health/probe_report.h"
#include "topo/health/settings.h"

namespace railyard {

/// Takes the new requests from `comments`, one job's on each line, and forgets the nodes that are
/// sound and that no job names any more. Names that the map lacks are ignored.
void take_requests(std::string_view comments, const RailMap& map, std::int64_t now,
                   RetestRecords& records);

/// A requested node waits a minute at most after its last retest, and a watched one RetestInterval.
bool retest_is_due(const RetestRecord& record, const ProbeSettings& settings, std::int64_t now);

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
std::vector<RetestBatch> plan_retests(const RailMap& map, const SlurmView& slurm,
                                      const RetestRecords& records, const ProbeSettings& settings,
                                      std::int64_t now);

struct RetestOutcome {
  /// Every port that was tested on them is ok.
  std::vector<NodeId> cleared;
  /// Found bad just now.
  std::vector<NodeId> convicted;
  std::vector<std::string> log;
};

/// Stores what `report` says of the batch's own nodes. An inconclusive port stays as it was.
RetestOutcome record_retest(const RailMap& map, const SlurmView& slurm, const RetestBatch& batch,
                            const ProbeReport& report, const ProbeSettings& settings,
                            RetestRecords& records);

}  // namespace railyard
