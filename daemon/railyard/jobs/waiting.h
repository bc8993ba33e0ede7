// The jobs that wait for a better placement, as their comments tell of them.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "topo/slurm/client.h"
#include "topo/store/job_note.h"

namespace railyard {

struct WaitingJob {
  SlurmJob job;
  /// For a job that keeps nothing, `expected` and `awaited` are backfill's plan, if it has one. No
  /// expected start lies in the past.
  JobNote note;
  std::string awaited;
  /// The GPUs that it keeps by node, and their number.
  std::map<std::string, GpuMask> kept;
  std::uint32_t kept_gpus = 0;
};

/// Those that are pending with a verdict that they wait, by rising id.
std::vector<WaitingJob> waiting_jobs(std::span<const SlurmJob> jobs);

/// Those of `waiting` that keep a pending job from starting: they keep GPUs that it needs, or else
/// they keep nothing and are ahead of it. None if it would not fit on the kept GPUs either.
std::vector<WaitingJob> blockers_of(const SlurmJob& job, std::vector<WaitingJob> waiting);

}  // namespace railyard
