// The parts of railyard-probe that main.cpp puts together.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "topo/health/probe_report.h"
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

/// Takes this task's part in a run. Every task of the step calls this, and all get the same report.
/// Trouble along the way becomes its `problem`. Throws InputError on bad options, before it
/// contacts any other task.
///
/// At the deadline, `last_words` gets what is known so far, on another thread, and the process
/// ends with status 1.
ProbeReport take_part(const ProbeOptions& options,
                      std::function<void(const ProbeReport&)> last_words);

// The report for people.

/// Nodes by rails, or a line for each port where a node has several on one rail; then the summary.
std::string probe_table(const ProbeReport& report);

/// What is not ok, with like ports on one line, the memory that was used, and a count of the
/// verdicts. `prefix` leads each line.
std::string probe_summary(const ProbeReport& report, const std::string& prefix = "");

/// One line on standard error.
void say(std::string_view line);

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

/// Leaves a request for railyardd in the job's comment, for the nodes that --retest chooses. A
/// failure is only reported.
void ask_for_retest(const ProbeReport& report, const ProbeOptions& options);

/// Moves a batch job away from its bad nodes, at most `limit` times, and asks for their retest.
/// Where it cannot, it says why and gives false.
bool try_requeue(const ProbeReport& report, std::uint32_t limit);

/// Why a requeue would fail or leave the job pending forever; empty when it would not. `nodes` are
/// those that the job may use. A spare must be in service and at least equal a bad node in CPUs,
/// memory and GPUs, and have its features if the job asks for any.
std::string requeue_obstacle(const SlurmJob& job, std::span<const std::string> bad,
                             std::span<const SlurmNode> nodes);

/// Requeues this process's own job and adds `bad` to its excluded nodes. From here on the process
/// ignores the SIGTERM that ends the job. Throws std::runtime_error if the job was not requeued.
void requeue_away(const SlurmJob& job, std::span<const std::string> bad);

}  // namespace railyard
