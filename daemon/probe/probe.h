// The parts of railyard-probe that main.cpp puts together.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/probe/devices.h"
#include "topo/health/probe_report.h"
#include "topo/health/probe_rounds.h"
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

// Which ports a run tests, and with which GPUs' memory.

/// The ports that were asked for: by --port, else --hca, else the job's RAILYARD_HCAS and
/// RAILYARD_RAILS. Each has only its name, and perhaps a rail and a GUID, which outranks the name.
/// Port number 0 stands for every port of the device. Throws InputError.
std::vector<VerbsPort> port_wishes(const ProbeOptions& options, const std::string& node);

/// With no wishes: the ports that `nccl_filter`, a value of NCCL_IB_HCA, lets through, less those
/// on Ethernet if one on InfiniBand is active. One that the node lacks has only its name and an
/// obstacle.
std::vector<VerbsPort> choose_ports(std::span<const VerbsPort> present,
                                    std::span<const VerbsPort> wishes,
                                    std::string_view nccl_filter);

/// Gives each port the nearest of `gpus`, if NCCL would use GPUDirect over that distance. Among
/// equals it takes the one that `gpu_hcas`, a value of RAILYARD_GPU_HCAS, pairs it with, or else
/// the least used. What `inventory` cannot place, such as a software device, counts as near.
void choose_gpus(std::span<VerbsPort> chosen, std::span<const CudaDevice> gpus,
                 const Inventory& inventory, std::string_view gpu_hcas);

/// What a task tells the others about its node. A node without ports gets one entry that says so.
std::vector<ProbePort> introduction(const std::string& node, const std::string& group,
                                    std::span<const VerbsPort> ports);

/// Every port of the run, which all tasks number alike. `introductions` are by rank, and of several
/// tasks on a node only the first counts.
///
/// In a job, a port's rail is the named one, and a port without is not tested. Where none is named,
/// it is the port's network, else its position on its node. With `local` the ports of each network
/// form a rail, and those alone on theirs form one more.
std::vector<ProbePort> make_roster(std::vector<std::vector<ProbePort>> introductions, bool local);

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
