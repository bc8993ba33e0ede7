// The probe's options, the Slurm job around it, and that job's requeue.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "topo/base/process.h"
#include "topo/health/probe_verdict.h"
#include "topo/health/settings.h"
#include "topo/slurm/client.h"

namespace railyard {

/// The command line of railyard-probe; main.cpp explains each field.
struct ProbeOptions {
  bool local = false;
  bool json = false;
  std::string hcas;
  std::vector<std::string> ports;
  double deadline_seconds = 60;
  double stream_seconds = 0.2;
  SlowRule slow;
  double link_gbps = 0;
  std::string gid_index;
  std::string retest = "auto";
  bool before_script = false;
  std::uint32_t max_requeues = 0;
};

// The Slurm job around the probe, as its environment describes it.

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

// Whether and how a batch job moves away from the nodes that its probe found bad.

/// Why a requeue would fail or leave the job pending forever; empty when it would not. `nodes` are
/// those that the job may use. A spare must be in service and at least equal a bad node in CPUs,
/// memory and GPUs, and have its features if the job asks for any.
std::string requeue_obstacle(const SlurmJob& job, std::span<const std::string> bad,
                             std::span<const SlurmNode> nodes);

/// The nodes of the job's partition and reservation. Throws std::runtime_error.
std::vector<SlurmNode> nodes_open_to(const SlurmJob& job);

/// Requeues this process's own job and adds `bad` to its excluded nodes. From here on the process
/// ignores the SIGTERM that ends the job. Throws std::runtime_error if the job was not requeued.
void requeue_away(const SlurmJob& job, std::span<const std::string> bad);

}  // namespace railyard
