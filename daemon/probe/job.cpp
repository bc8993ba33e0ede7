// The Slurm job around the probe: its step, its request for a retest, and its requeue.
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <set>

#include "daemon/probe/probe.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/hints/environment.h"

namespace railyard {
namespace {

// Slurm keeps the ids from here up for jobs without an allocation, and for special steps.
constexpr std::uint32_t kFirstSpecialId = 0xffff0000;

bool is_ordinary_id(const char* name) {
  return parse_number<std::uint32_t>(variable(name)).value_or(kFirstSpecialId) < kFirstSpecialId;
}

// srun reads these as options. They describe the user's own tasks, or those of the step that
// submitted the job, and would make it refuse one task on each node, or send the report elsewhere.
void forget_task_layout() {
  for (const char* name : {"SLURM_NTASKS_PER_CORE",
                           "SLURM_NTASKS_PER_SOCKET",
                           "SLURM_NTASKS_PER_GPU",
                           "SLURM_NTASKS_PER_TRES",
                           "SLURM_GPUS",
                           "SLURM_GPUS_PER_TASK",
                           "SLURM_GPUS_PER_SOCKET",
                           "SLURM_TRES_PER_TASK",
                           "SLURM_CPUS_PER_TASK",
                           "SRUN_CPUS_PER_TASK",
                           "SLURM_CPUS_PER_GPU",
                           "SLURM_GPUS_PER_NODE",
                           "SLURM_MEM_PER_CPU",
                           "SLURM_MEM_PER_GPU",
                           "SLURM_MEM_PER_NODE",
                           "SLURM_CPU_BIND",
                           "SLURM_MEM_BIND",
                           "SLURM_GPU_BIND",
                           "SLURM_TRES_BIND",
                           "SLURM_DISTRIBUTION",
                           "SLURM_DIST_PLANESIZE",
                           "SLURM_HOSTFILE",
                           "SLURM_SPANK__SLURM_SPANK_OPTION_railyard_rails_order",
                           "SLURM_SPANK__SLURM_SPANK_OPTION_railyard_rails_layout",
                           "SLURM_ARBITRARY_NODELIST",
                           "SLURM_UNBUFFEREDIO",
                           "SLURM_STDOUTMODE",
                           "SLURM_STDERRMODE",
                           "SRUN_OUTPUT",
                           "SRUN_ERROR",
                           "SLURM_EXCLUSIVE",
                           "SLURM_CONTAINER"}) {
    unsetenv(name);
  }
}

// pyxis takes these for its options, and would start the step's tasks in the job's container.
void forget_container() {
  for (const std::string& name : Environment(environ).names_starting_with("")) {
    if (name.starts_with("PYXIS_") || name.find("_SPANK_OPTION_pyxis_") != name.npos)
      unsetenv(name.c_str());
  }
}

std::vector<std::string> task_command(const ProbeOptions& options) {
  std::vector<std::string> command = {std::filesystem::read_symlink("/proc/self/exe"),
                                      fmt::format("--seconds={}", options.stream_seconds),
                                      fmt::format("--link-rate={}", options.link_gbps)};
  if (!options.hcas.empty()) command.push_back("--hca=" + options.hcas);
  if (!options.gid_index.empty()) command.push_back("--gid-index=" + options.gid_index);
  for (const std::string& port : options.ports) command.push_back("--port=" + port);
  return command;
}

}  // namespace

std::string own_job_id() {
  if (!is_ordinary_id("SLURM_JOB_ID")) return "";
  // One element of an array has the array's own id, which scontrol takes for all of them. Any
  // other job is named by its id alone, since it may have the array variables of its submitter.
  const std::string id = variable("SLURM_JOB_ID");
  const std::string element = variable("SLURM_ARRAY_TASK_ID");
  return element.empty() || variable("SLURM_ARRAY_JOB_ID") != id ? id : id + '_' + element;
}

bool job_has_gpus() {
  if (variable("SLURM_JOB_ID").empty()) return !variable("CUDA_VISIBLE_DEVICES").empty();
  // A step may have been given none of its job's GPUs.
  const char* gpus = is_ordinary_id("SLURM_STEP_ID") ? "SLURM_STEP_GPUS" : "SLURM_JOB_GPUS";
  return !own_job_id().empty() && !variable(gpus).empty();
}

bool has_own_pmi() {
  struct stat status {};
  const std::optional<int> fd = parse_number<int>(variable("PMI_FD"));
  if (!fd || fstat(*fd, &status) != 0 || !S_ISSOCK(status.st_mode)) return false;
  const std::string step = variable("PMI_JOBID");
  return step.empty() || own_job_id().empty() || step.starts_with(variable("SLURM_JOB_ID") + '.');
}

bool is_task_of_step() {
  if (!is_ordinary_id("SLURM_STEP_ID")) return false;
  // A batch script is task 0, whatever it inherits.
  if (parse_number<std::uint32_t>(variable("SLURM_PROCID")).value_or(0) != 0) return true;
  // Nothing in the environment says which job the step belongs to.
  const std::string step = variable("SLURM_JOB_ID") + '.' + variable("SLURM_STEP_ID");
  return slurm_prints({"scontrol", "show", "step", step}, "State=RUNNING");
}

ProbeReport launch_step(const ProbeOptions& options) {
  forget_task_layout();
  forget_container();
  const std::string nodes = variable("SLURM_JOB_NUM_NODES");
  return run_probe_step({"srun", "--nodes=" + nodes, "--ntasks=" + nodes, "--ntasks-per-node=1",
                         "--overlap", "--export=ALL", "--job-name=railyard-probe"},
                        task_command(options), options.deadline_seconds, options.slow);
}

namespace {

SlurmJob own_job() {
  std::optional<SlurmJob> job = slurm_job(own_job_id());
  if (!job) throw std::runtime_error("the controller does not know this job");
  return std::move(*job);
}

void write_request(const SlurmJob& job, std::vector<std::string> nodes, std::uint32_t requeues) {
  const RetestRequest request{std::move(nodes), std::time(nullptr), requeues};
  slurm_update({"JobId=" + own_job_id(),
                "Comment=" + with_retest_request(job.fields.get("Comment"), request)});
}

// How often the probe has requeued the job.
std::uint32_t probe_requeues(const SlurmJob& job) {
  return find_retest_request(job.fields.get("Comment")).value_or(RetestRequest{}).requeues;
}

// Those of the job's partition and reservation.
std::vector<SlurmNode> nodes_open_to(const SlurmJob& job) {
  const std::string reservation = job.fields.get("Reservation");
  const std::vector<std::string> names =
      expand_hostlist(reservation.empty() ? "" : slurm_reserved_nodes(reservation));
  const std::set<std::string> reserved(names.begin(), names.end());
  std::vector<SlurmNode> nodes = slurm_nodes();
  std::erase_if(nodes, [&](const SlurmNode& node) {
    return !node.is_in(job.partition) || (!reservation.empty() && !reserved.contains(node.name));
  });
  return nodes;
}

bool can_replace(const SlurmNode& spare, const SlurmNode& bad, const SlurmJob& job) {
  const auto enough = [&](std::string_view field) {
    return parse_number<std::uint64_t>(spare.fields.get(field)) >=
           parse_number<std::uint64_t>(bad.fields.get(field));
  };
  const bool features =
      job.fields.get("Features").empty() ||
      spare.fields.get("AvailableFeatures") == bad.fields.get("AvailableFeatures");
  return spare.gpus >= bad.gpus && enough("CPUTot") && enough("RealMemory") && features;
}

}  // namespace

std::string requeue_obstacle(const SlurmJob& job, std::span<const std::string> bad,
                             std::span<const SlurmNode> nodes) {
  if (job.fields.get("Requeue") == "0") return "it may not be requeued";
  const std::set<std::string> required = job.fields.names("ReqNodeList");
  std::set<std::string> taken = job.fields.names("ExcNodeList");
  for (const SlurmJobNode& node : job.nodes) taken.insert(node.name);
  for (const std::string& name : bad) {
    if (required.contains(name)) return fmt::format("it asked for {} by name", name);
    const auto node = std::ranges::find(nodes, name, &SlurmNode::name);
    const auto spare = std::ranges::find_if(nodes, [&](const SlurmNode& other) {
      return node != nodes.end() && other.schedulable && !taken.contains(other.name) &&
             can_replace(other, *node, job);
    });
    if (spare == nodes.end()) return fmt::format("no other node could take the place of {}", name);
    taken.insert(spare->name);
  }
  return "";
}

// Slurm lets only a pending job change its excluded nodes. The job cannot start again while this
// process lives, and Slurm waits for KillWait before it sends SIGKILL.
void requeue_away(const SlurmJob& job, std::span<const std::string> bad) {
  std::vector<std::string> excluded = expand_hostlist(job.fields.get("ExcNodeList"));
  excluded.insert(excluded.end(), bad.begin(), bad.end());
  std::signal(SIGTERM, SIG_IGN);
  scontrol_despite_sigterm({"requeue", own_job_id()});
  for (int attempts_left = 2;; --attempts_left) {
    try {
      scontrol_despite_sigterm(
          {"update", "JobId=" + own_job_id(), "ExcNodeList=" + compress_hostlist(excluded)});
      return;
    } catch (const std::runtime_error& error) {
      if (attempts_left > 0) continue;
      say(fmt::format("the job may get the same nodes again: {}", error.what()));
      return;
    }
  }
}

void ask_for_retest(const ProbeReport& report, const ProbeOptions& options) try {
  std::vector<std::string> nodes = suspect_nodes(report);
  for (const PortReport& port : report.ports) {
    if (options.retest == "always" && std::ranges::count(nodes, port.node) == 0)
      nodes.push_back(port.node);
  }
  if (nodes.empty() || options.retest == "never" || own_job_id().empty()) return;
  const SlurmJob job = own_job();
  write_request(job, nodes, probe_requeues(job));
  say(fmt::format("asked railyardd to retest {}", compress_hostlist(nodes)));
} catch (const std::runtime_error& error) {
  say(fmt::format("could not ask for a retest: {}", error.what()));
}

// The count goes into the comment first, so that the limit holds whatever fails afterward.
bool try_requeue(const ProbeReport& report, std::uint32_t limit) try {
  const std::vector<std::string> bad = bad_nodes(report);
  const SlurmJob job = own_job();
  const std::uint32_t requeues = probe_requeues(job);
  const std::string obstacle = requeues >= limit
                                   ? fmt::format("it has reached the limit of {} requeues", limit)
                                   : requeue_obstacle(job, bad, nodes_open_to(job));
  if (!obstacle.empty()) throw std::runtime_error(obstacle);
  write_request(job, suspect_nodes(report), requeues + 1);
  say(fmt::format("requeuing the job away from {} ({} of at most {})", compress_hostlist(bad),
                  requeues + 1, limit));
  requeue_away(job, bad);
  return true;
} catch (const std::runtime_error& error) {
  say(fmt::format("the job stays where it is: {}", error.what()));
  return false;
}

}  // namespace railyard
