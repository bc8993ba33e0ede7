// A job's probe can only ask for a retest. railyardd runs the retest itself, as root or SlurmUser,
// and only that result reaches the map.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "topo/config/config.h"
#include "topo/model/rail_map.h"
#include "topo/slurm/client.h"
#include "topo/store/probe_records.h"

namespace railyard {

/// One cycle: reads requests from Slurm's jobs, probes the nodes that are due, drains or resumes
/// nodes where the site allows it, and stores the results in StateDir. `map` is the scan's own,
/// without overlay_retests. `now` is in seconds since the epoch.
///
/// Call it only while Slurm answers and steps may be started. With nothing due it costs one squeue;
/// otherwise it blocks for about ProbeDeadline at most, plus Slurm's commands. It logs its trouble,
/// and throws only Stopped.
void run_retests(const Config& config, const RailMap& map, std::int64_t now);

/// Where draining is off, lifts railyardd's own drains, since no retest would. Throws
/// std::runtime_error when Slurm does not answer.
void lift_unwanted_drains(const Config& config, std::span<const SlurmNode> nodes);

/// Worsens the health of each port that the records call bad, and adds its finding, unless the scan
/// has found the port as bad or worse. It never improves a port, so it needs a fresh copy of the
/// scan's map.
void overlay_retests(const RetestRecords& records, RailMap& map);

/// The same with the stored records. Unreadable ones count as none, and run_retests reports them.
void overlay_retests(const Config& config, RailMap& map);

// A cycle's decisions, which call no command.

/// Slurm's record of each node of the map, by NodeId. One that Slurm lacks has no name.
using SlurmView = std::vector<SlurmNode>;
SlurmView slurm_view(const RailMap& map, std::vector<SlurmNode> nodes);

/// One run of the probe.
struct RetestBatch {
  /// Of one group.
  std::vector<NodeId> suspects;
  std::vector<NodeId> partners;

  std::vector<NodeId> nodes() const;
};

struct RetestCycle {
  const RailMap& map;
  const ProbeSettings& settings;
  std::int64_t now = 0;
  RetestRecords& records;
  /// As they were before the probe.
  SlurmView slurm;
};

/// Takes the new requests from the jobs' comments, and forgets the sound nodes that no job names
/// and that were not tested within RetestInterval. Names that the job or the map lacks are ignored.
void take_requests(const RetestCycle& cycle, std::span<const JobComment> jobs);

/// At most 8 batches of 16 suspects, the longest waiting first, with no node in two. Only nodes
/// that respond take part. Partners are sound, of the same group if it has enough, and idle first.
/// A batch that can settle whether a port is slow is kept free of busy nodes as far as it needs.
std::vector<RetestBatch> plan_retests(const RetestCycle& cycle);

/// Lets the due nodes wait another turn when none could be planned. A request stands for as long as
/// Slurm has the node.
void postpone_retests(const RetestCycle& cycle);

struct RetestOutcome {
  /// Every port that was tested on them is ok.
  std::vector<NodeId> cleared;
  /// Found bad just now.
  std::vector<NodeId> convicted;
};

/// Stores what the report says of the batch's own nodes. An inconclusive port stays as it was, and
/// so does a slow one where a job's traffic could be the cause. A run that failed to start or was
/// cut short leaves the requests standing.
RetestOutcome record_retest(const RetestCycle& cycle, const RetestBatch& batch,
                            const ProbeReport& report, const SlurmView& after);

}  // namespace railyard
