// The jobs that wait for a better placement, as their comments tell of them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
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
  /// The GPUs that it keeps, by node.
  std::map<std::string, GpuMask> kept;

  std::uint32_t kept_gpus() const;
};

/// Empty unless the job is pending with a verdict that it waits.
std::optional<WaitingJob> as_waiting_job(const SlurmJob& job, std::int64_t now);

/// By rising id.
std::vector<WaitingJob> waiting_jobs(std::span<const SlurmJob> jobs, std::int64_t now);

/// How waiting jobs stand in the way of another pending job.
struct Blockage {
  std::vector<WaitingJob> by;
  /// It needs GPUs that they keep. Otherwise it is only behind them in the queue.
  bool needs_kept_gpus = false;
  /// All that wait. One may delay the job in a way that is not seen here, as through a third job.
  std::size_t waiting = 0;
};

/// By the counts of free GPUs. It names no job if `job` would not fit on the kept GPUs either.
Blockage blockage_of(const SlurmJob& job, std::span<const WaitingJob> waiting,
                     std::span<const SlurmNode> nodes);

}  // namespace railyard
