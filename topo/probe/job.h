// The Slurm job around the probe, as its environment describes it.
#pragma once

#include <optional>
#include <string>

#include "topo/base/process.h"
#include "topo/health/probe_report.h"
#include "topo/probe/options.h"
#include "topo/slurm/client.h"

namespace railyard {

/// As scontrol takes it, such as 12 or 12_3. Empty outside a job, and under `srun --no-allocate`.
std::string own_job_id();

/// Outside a job, CUDA_VISIBLE_DEVICES says so. A step of railyardd's never has any.
bool job_has_gpus();

/// This process has a PMI-2 connection, as under `srun --mpi=pmi2`. A job that was submitted from
/// such a step has only the variables.
bool has_own_pmi();

/// False in a batch script and in the shell of an allocation, even one that has inherited the
/// variables of another job's step. May ask the controller.
bool is_task_of_step();

/// Runs this program on every node of the job. A failure to do so becomes the report's `problem`.
ProbeReport launch_step(const ProbeOptions& options);

/// The controller's record of this job. Throws std::runtime_error.
SlurmJob own_job();

/// Leaves a request for railyardd in the job's comment. Throws std::runtime_error.
void ask_for_retest(const SlurmJob& job, std::vector<std::string> nodes, std::uint32_t requeues);

/// How often the probe has requeued the job.
std::uint32_t probe_requeues(const SlurmJob& job);

}  // namespace railyard
