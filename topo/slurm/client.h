// The one client of Slurm's commands, through which one build works with 22.05 to 26.05. They run
// without the variables by which a user changes what they print or which cluster they ask.
// Each query throws std::runtime_error with the cause when Slurm does not answer. Where Slurm is
// optional, ask slurm_is_up() first: the queries wait for a busy controller, and it does not.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "topo/base/process.h"
#include "topo/config/config.h"
#include "topo/health/probe_report.h"
#include "topo/health/settings.h"
#include "topo/model/ids.h"

namespace railyard {

/// Values by the names that scontrol prints. They are untrusted text; "(null)" becomes empty.
class SlurmFields {
 public:
  /// The first value for a name stays.
  void add(std::string_view name, std::string_view value);
  /// Whatever the case of `name`; empty when there is no such field.
  std::string get(std::string_view name) const;
  /// In seconds since 1970; 0 when the field holds no time.
  std::int64_t time(std::string_view name) const;
  /// Of a host list, or of names between commas. Throws InputError.
  std::set<std::string> names(std::string_view name) const;

 private:
  std::map<std::string, std::string, std::less<>> values_;
};

struct SlurmNode {
  std::string name;
  /// NodeHostName, which may differ from the name.
  std::string hostname;
  /// In lower case, such as "idle" or "mixed+drain".
  std::string state;
  /// Its slurmd should answer: it is not down, silent, powered down or a future node.
  bool responding = false;
  /// It responds, and is not drained, failing or in maintenance. It may be full.
  bool schedulable = false;
  /// Schedulable, with no job on it.
  bool idle = false;
  std::uint32_t gpus = 0;
  /// Unallocated, whatever the node's state.
  std::uint32_t free_gpus = 0;
  /// Zero where gres.conf gives neither types nor cores: Slurm then tells only the count.
  GpuMask used_gpus = 0;
  /// Such as Reason, BootTime, SlurmdStartTime and Partitions.
  SlurmFields fields;

  bool is_in(std::string_view partition) const;
  /// All its CPUs are in use.
  bool is_full() const { return state.starts_with("alloc"); }
};

struct SlurmJobNode {
  std::string name;
  GpuMask gpus = 0;
  bool operator==(const SlurmJobNode&) const = default;
};

/// A job, or one part of a heterogeneous job. Where jobs are listed, nothing that a user writes can
/// forge a job or a member, so root may act on them. It can at most spoil the GPUs and `fields` of
/// its own job, or of one with no nodes.
struct SlurmJob {
  std::uint32_t id = 0;
  /// As squeue shows it, such as 12, 12_3 or 12+1.
  std::string name;
  /// The id of a heterogeneous job's first part, or else its own.
  std::uint32_t leader = 0;
  std::uint32_t uid = 0;
  std::string user;
  std::string partition;
  std::string qos;
  /// As Slurm prints it, such as "RUNNING" or "PENDING".
  std::string state;
  /// It is not suspended, and waits neither for its nodes nor for their prolog.
  bool running = false;
  /// Past or expected, in seconds since 1970. 0 where Slurm has no time.
  std::int64_t start = 0;
  std::int64_t end = 0;
  /// A host list, and the same in Slurm's order; empty while the job is pending. Slurm forgets the
  /// GPUs once a job has ended.
  std::string hosts;
  std::vector<SlurmJobNode> nodes;
  std::string system_comment;
  /// Such as JobName, Reason, NumNodes, TimeLimit and Comment.
  SlurmFields fields;
};

/// Whether a job in that state has its nodes. One that is completing has given them up.
bool has_its_nodes(std::string_view state);

/// A controller answers. Takes no time where Slurm is not set up or not running, and four seconds
/// where the controller is silent.
bool slurm_is_up();

std::vector<SlurmNode> slurm_nodes();

SlurmNode slurm_node(const std::string& name);

/// In any state, by rising id.
std::vector<SlurmJob> slurm_jobs();

/// Those that hold nodes, from squeue alone: without their GPUs and `fields`.
std::vector<SlurmJob> slurm_started_jobs();

/// Empty when the controller does not know the job. `id` may be such as 12, 12_3 or 12+1; for a
/// whole array or heterogeneous job this gives the first record. Throws InputError on a bad `id`.
std::optional<SlurmJob> slurm_job(const std::string& id);

/// The running controller's configuration, such as get("PluginDir") or get("SLURM_VERSION").
SlurmFields slurm_config();

/// What `scontrol show topology` prints. With Railyard's plugin, that includes the rail rows.
std::string slurm_topology();

/// A host list.
std::string slurm_reserved_nodes(const std::string& reservation);

struct JobComment {
  std::uint32_t id = 0;
  std::uint32_t uid = 0;
  /// Those that it has, or ended on. A requeued job has none.
  std::vector<std::string> nodes;
  /// Untrusted text, which cannot affect the other members.
  std::string comment;
};

/// The jobs of this cluster, in any state, whose comment holds `word`.
std::vector<JobComment> slurm_job_comments(std::string_view word);

/// The line goes to a batch job's standard error, or to that of the salloc or srun that made the
/// job. For a heterogeneous job, `job` must be the leader.
void slurm_notify(std::uint32_t job, const std::string& line);

/// As Slurm's --signal does, to those of the jobs that are running. They are named such as 12 or
/// 12_3; a leader's id stands for all parts. After a failure, some may have got the signal.
void slurm_signal(std::vector<std::string> jobs, const JobSignal& signal);

/// What sacct prints for these options: a line for each job, with '|' between the fields.
std::string slurm_accounting(std::vector<std::string> options);

/// `scontrol update` with these Key=Value words.
void slurm_update(std::vector<std::string> changes);

/// For a job that requeues itself: the SIGTERM that follows may come before scontrol's answer.
void scontrol_despite_sigterm(std::vector<std::string> words);

/// Whether the command's output holds these words. False when it cannot run.
bool slurm_prints(const std::vector<std::string>& command, std::string_view words);

// Steps.

/// srun's options for one task on each node, outside any job and without the site's SrunProlog and
/// SrunEpilog. Only root and SlurmUser may.
std::vector<std::string> srun_without_job(std::span<const std::string> nodes);

/// The JSON object that each task printed last, by task id.
using TaskOutputs = std::map<std::uint32_t, std::string>;

/// From the output of `srun --label`. What a site's TaskProlog or SrunProlog prints is left out.
TaskOutputs json_by_task(std::string_view labeled_output);

struct StepResult {
  TaskOutputs outputs;
  /// The likeliest reason why an output is missing.
  std::optional<std::string> trouble;
};

/// `srun` is srun with the options that choose the nodes. At the deadline or a stop the tasks end
/// with it, even those of --no-allocate.
StepResult run_step(std::vector<std::string> srun, const std::vector<std::string>& task,
                    std::chrono::milliseconds deadline);

/// `probe` is railyard-probe with any options of its own. Ends soon after the deadline. A failed
/// launch becomes the report's `problem`.
ProbeReport run_probe_step(std::vector<std::string> srun, std::vector<std::string> probe,
                           double deadline_seconds, const SlowRule& slow);

/// The readers behind the queries, for `scontrol --details show node`, `show job` and `show
/// config`.
std::vector<SlurmNode> parse_slurm_nodes(std::string_view text);
std::vector<SlurmJob> parse_slurm_jobs(std::string_view text);
SlurmFields parse_slurm_config(std::string_view text);

}  // namespace railyard
