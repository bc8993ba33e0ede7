// The jobs that wait for a better placement, as their comments tell of them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "topo/slurm/client.h"
#include "topo/store/job_note.h"

namespace railyard {

struct WaitingJob {
  SlurmJob job;
  JobNote note;
  /// The nodes that it holds now, planned and kept, in natural order.
  std::vector<std::string> held;
};

/// By rising id.
std::vector<WaitingJob> waiting_jobs(std::span<const SlurmJob> jobs, std::int64_t now);

/// The free GPUs of the nodes that it holds.
std::uint32_t gpus_idled_by(const WaitingJob& waiting, std::span<const SlurmNode> nodes);

/// How waiting jobs stand in the way of another pending job.
struct Blockage {
  std::vector<WaitingJob> by;
  /// It needs nodes that they hold. Otherwise it is only behind them in the queue.
  bool needs_held_nodes = false;
};

/// By the counts of free GPUs. It names no job if `job` would not fit on the held nodes either.
Blockage blockage_of(const SlurmJob& job, std::span<const WaitingJob> waiting,
                     std::span<const SlurmNode> nodes);

}  // namespace railyard
