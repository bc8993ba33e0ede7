// In slurmstepd: the hints of a step's tasks, and the probe ahead of a batch script.
#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <grp.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <new>
#include <optional>
#include <thread>
#include <vector>

#include "plugin/compat/task_environment.h"
#include "plugin/spank/plugin.h"
#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/process.h"
#include "topo/base/strings.h"
#include "topo/config/config.h"
#include "topo/slurm/node_devices.h"
#include "topo/slurm/trusted_files.h"

namespace railyard {
namespace {

// One slurmstepd serves one step, and its tasks inherit these.

/// Empty where railyard.conf is bad. Later also where Mode is not on for the job.
std::optional<Config> step_config;
std::string slurmds_conf;
HintRequest step_request;

template <typename Value>
Value step_item(spank_t spank, spank_item_t item) {
  Value value{};
  spank_get_item(spank, item, &value);
  return value;
}

bool in_step(spank_t spank) {
  // Slurm's ids for the batch script and the like are at the top of the range.
  constexpr std::uint32_t kFirstSpecialStep = 0xfffffff0;
  return step_item<std::uint32_t>(spank, S_JOB_STEPID) < kFirstSpecialStep;
}

/// What Slurm names as the GPUs of the step, and later of the task.
GpuMask named_gpus(spank_t spank) {
  std::array<char, 256> list{};
  spank_getenv(spank, in_step(spank) ? "SLURM_STEP_GPUS" : "SLURM_JOB_GPUS", list.data(),
               list.size());
  return parse_bit_ranges(list.data());
}

TaskRole role_of_tasks(spank_t spank) {
  int count = 0;
  char** words = nullptr;
  spank_get_item(spank, S_JOB_ARGV, &count, &words);
  const std::string_view path = count > 0 ? words[0] : "";
  const std::string_view program = path.substr(path.rfind('/') + 1);
  // mpirun starts its own node's ranks itself, so those of its daemons must get what the script
  // has.
  if (!in_step(spank) || program == "orted" || program == "prted") return TaskRole::Launcher;
  const bool lone = step_item<std::uint32_t>(spank, S_JOB_TOTAL_TASK_COUNT) ==
                    step_item<std::uint32_t>(spank, S_JOB_NNODES);
  return lone ? TaskRole::Lone : TaskRole::Rank;
}

/// Brings the job's environment in line with the hints for `task`, and returns them.
Hints set_hints(spank_t spank, const Task& task, const Environment& environment) {
  step_request.task = task;
  step_request.environment = environment;
  step_request.plan =
      find_plan(environment, step_item<std::uint32_t>(spank, S_JOB_ID)).value_or("");
  Hints hints = step_config ? task_hints(step_request, step_config->hints) : Hints{};
  const EnvironmentChanges changes = merge_hints(environment, hints.variables);
  std::vector<Variable> added;
  std::vector<Variable> changed;
  for (const Variable& variable : changes.set) {
    const auto present = environment.get(variable.name);
    if (present != variable.value) (present ? changed : added).push_back(variable);
  }
  // From here on, the views into the environment are stale.
  for (const std::string& name : changes.unset) spank_unsetenv(spank, name.c_str());
  for (const auto& [name, value] : changed) change_variable(spank, name.c_str(), value.c_str());
  for (const auto& [name, value] : added) spank_setenv(spank, name.c_str(), value.c_str(), 1);
  return hints;
}

/// Reads the node once for all of the step's tasks, and sets the variables that they start from. It
/// reads nccl.conf and ucx.conf as the user; the job's environment chooses no other file that the
/// plugin reads.
void prepare_step(spank_t spank) {
  if (!step_config) return;
  const Environment environment(step_item<char**>(spank, S_JOB_ENV));
  const JobPolicy policy = step_config->policy_for(environment.text("SLURM_JOB_PARTITION"),
                                                   environment.text("SLURM_JOB_QOS"));
  if (policy.mode != Mode::On) return step_config.reset();
  const std::string node = own_node_name();
  const std::string root = for_node(step_config->hints.node_root, node);
  step_request = read_hint_request(node, root, environment);
  step_request.role = role_of_tasks(spank);
  step_request.in_step = in_step(spank);
  try {
    if (named_gpus(spank) != 0) step_request.gpus = read_gpu_layout(node, root, slurmds_conf);
  } catch (const InputError& error) {
    slurm_info("railyard: cannot tell the tasks' GPUs apart: %s", error.what());
  }
  set_hints(spank, {}, environment);
}

/// A task changes only the few variables that differ from its step's.
void prepare_task(spank_t spank) {
  const Environment environment(step_item<char**>(spank, S_JOB_ENV));
  const GpuLayout& gpus = step_request.gpus;
  Task task = task_with_gpus(gpus, try_gpu_access(gpus), named_gpus(spank), environment);
  task.local_id = step_item<int>(spank, S_TASK_ID);
  task.local_count = step_item<std::uint32_t>(spank, S_JOB_LOCAL_TASK_COUNT);
  const Hints hints = set_hints(spank, task, environment);
  if (!hints.fault.empty() && task.local_id == 0) {
    slurm_info("railyard: no hints for job %u on %s: %s", step_item<std::uint32_t>(spank, S_JOB_ID),
               step_request.node.c_str(), hints.fault.c_str());
  }
  if (!hints.warning.empty() && task.local_id == 0) {
    slurm_spank_log("railyard: %s", hints.warning.c_str());
  }
  if (!hints.notice.empty() && step_item<std::uint32_t>(spank, S_TASK_GLOBAL_ID) == 0) {
    slurm_spank_log("railyard: %s", hints.notice.c_str());
  }
}

// Runs the verbs probe ahead of a batch script.
//
// By the time a task reaches this plugin's slurm_spank_task_init, another plugin such as pyxis may
// have moved it into a container, which has neither the probe nor srun and cannot be left. So the
// probe's process is forked earlier, and waits outside until the task tells it to start.

// SLURM_BATCH_SCRIPT, from a header that needs Slurm's whole API.
constexpr std::uint32_t kBatchScriptStep = 0xfffffffb;
// Beyond the probe's own deadline, for srun and scontrol on a busy controller.
constexpr std::chrono::seconds kCommandAllowance{120};

// Slurm needs milliseconds, unless the node is in trouble.
constexpr std::chrono::seconds kConfinementAllowance{30};

struct PlannedProbe {
  ProbeSettings settings;
  /// In memory that slurmstepd and the task share.
  std::atomic<bool>* task_is_confined = nullptr;
  pid_t pid = -1;
  /// The task's end. Its variables go one way, and the probe's words come back.
  int socket = -1;
};

std::optional<PlannedProbe> planned_probe;

/// For a batch script that asked for it, or that the site's rule covers.
bool probe_is_due(spank_t spank, const ProbeSettings& settings) {
  if (!probe_option_given && settings.min_nodes == 0) return false;
  if (step_item<std::uint32_t>(spank, S_JOB_STEPID) != kBatchScriptStep) return false;
  // S_JOB_NNODES counts only the batch step's one node.
  char nodes[16] = "0";
  spank_getenv(spank, "SLURM_JOB_NUM_NODES", nodes, sizeof nodes);
  return probe_option_given || std::strtoul(nodes, nullptr, 10) >= settings.min_nodes;
}

// The bin folder of the prefix that holds this plugin, whether in lib or in lib/ARCHITECTURE.
std::string probe_program(const ProbeSettings& settings) {
  if (!settings.program.empty()) return settings.program;
  Dl_info plugin{};
  if (dladdr(reinterpret_cast<void*>(&probe_is_due), &plugin) != 0) {
    const std::string folder = std::filesystem::path(plugin.dli_fname).parent_path();
    for (const char* prefix : {"/../..", "/../../.."}) {
      std::string program = folder + prefix + "/bin/railyard-probe";
      if (access(program.c_str(), X_OK) == 0) return program;
    }
  }
  return "railyard-probe";
}

std::vector<std::string_view> job_variables(spank_t spank) {
  char** job = step_item<char**>(spank, S_JOB_ENV);
  std::vector<std::string_view> variables;
  for (; job != nullptr && *job != nullptr; ++job) variables.emplace_back(*job);
  return variables;
}

// Slurm and the hints set these after the fork. A container's PATH and the like must not follow.
bool comes_from_task(std::string_view variable) {
  return variable.starts_with("SLURM") || variable.starts_with("RAILYARD_") ||
         variable.starts_with("NCCL_");
}

// The job's PATH may lack srun and scontrol, so it gains the bin folder beside slurmstepd's.
std::vector<std::string> probe_environment(spank_t spank, std::string_view from_task) {
  std::error_code unknown;
  const auto stepd = std::filesystem::read_symlink("/proc/self/exe", unknown);
  std::string path = fmt::format("{}/../bin:/usr/bin:/bin", stepd.parent_path().string());
  std::vector<std::string> variables;
  for (const std::string_view variable : job_variables(spank)) {
    if (variable.starts_with("PATH=")) {
      path = fmt::format("{}:{}", variable.substr(std::strlen("PATH=")), path);
    } else if (!comes_from_task(variable)) {
      variables.emplace_back(variable);
    }
  }
  for (const std::string_view variable : split(from_task, {"\0", 1})) {
    variables.emplace_back(variable);
  }
  variables.push_back("PATH=" + path);
  return variables;
}

std::vector<std::string> probe_command(const ProbeSettings& settings) {
  const bool requeue = settings.action == ProbeAction::Requeue;
  return {probe_program(settings),
          "--before-script",
          fmt::format("--max-requeues={}", requeue ? settings.max_requeues : 0),
          fmt::format("--deadline={}", settings.deadline_seconds),
          fmt::format("--peer-share={}", settings.slow.peer_share),
          fmt::format("--link-share={}", settings.slow.link_share)};
}

bool become_job_user(spank_t spank) {
  if (geteuid() != 0) return true;
  uid_t user = 0;
  gid_t group = 0;
  gid_t* groups = nullptr;
  int count = 0;
  return spank_get_item(spank, S_JOB_UID, &user) == ESPANK_SUCCESS &&
         spank_get_item(spank, S_JOB_GID, &group) == ESPANK_SUCCESS &&
         spank_get_item(spank, S_JOB_SUPPLEMENTARY_GIDS, &groups, &count) == ESPANK_SUCCESS &&
         setgroups(count, groups) == 0 && setresgid(group, group, group) == 0 &&
         setresuid(user, user, user) == 0;
}

std::string receive_until_closed(int socket) {
  std::string bytes;
  char buffer[4096];
  for (ssize_t count = 0; (count = TEMP_FAILURE_RETRY(read(socket, buffer, sizeof buffer))) > 0;) {
    bytes.append(buffer, count);
  }
  return bytes;
}

// Returns only if it does not start the probe.
void become_probe(spank_t spank, const ProbeSettings& settings, int socket) try {
  dup2(socket, STDOUT_FILENO);
  dup2(socket, STDERR_FILENO);
  if (!become_job_user(spank)) {
    dprintf(socket, "railyard-probe: inconclusive: cannot become the job's user\n");
    return;
  }
  const std::string from_task = receive_until_closed(socket);
  if (from_task.empty()) return;
  if (settings.program.starts_with('/')) require_as_trusted_as_slurm(settings.program);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  std::vector<std::string> command = probe_command(settings);
  std::vector<std::string> environment = probe_environment(spank, from_task);
  execvpe(command[0].c_str(), c_strings(command).data(), c_strings(environment).data());
  dprintf(socket, "railyard-probe: inconclusive: cannot run %s: %s; see ProbeProgram\n",
          command[0].c_str(), std::strerror(errno));
} catch (const InputError& error) {
  dprintf(socket, "railyard-probe: inconclusive: %s\n", error.what());
}

void start_probe(spank_t spank, int socket) {
  std::string variables;
  for (const std::string_view variable : job_variables(spank)) {
    if (comes_from_task(variable)) (variables += variable) += '\0';
  }
  TEMP_FAILURE_RETRY(send(socket, variables.data(), variables.size(), MSG_NOSIGNAL));
  shutdown(socket, SHUT_WR);
}

// False when there are none just now.
bool relay_probe_words(int socket) {
  pollfd watched{.fd = socket, .events = POLLIN};
  if (poll(&watched, 1, 0) <= 0) return false;
  char buffer[4096];
  const ssize_t count = read(socket, buffer, sizeof buffer);
  return count > 0 && write(STDERR_FILENO, buffer, count) > 0;
}

bool probe_requeued_the_job(const PlannedProbe& probe) {
  const auto end = std::chrono::steady_clock::now() +
                   std::chrono::seconds(probe.settings.deadline_seconds) + kCommandAllowance;
  int status = 0;
  for (bool ended = false; std::chrono::steady_clock::now() < end;) {
    if (relay_probe_words(probe.socket)) continue;
    if (ended) return WIFEXITED(status) && WEXITSTATUS(status) == kProbeRequeuedStatus;
    ended = waitpid(probe.pid, &status, WNOHANG) != 0;
    if (!ended) std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  kill(probe.pid, SIGKILL);
  dprintf(STDERR_FILENO, "railyard-probe: inconclusive: it did not end by its deadline\n");
  return false;
}

/// Before slurmstepd forks the task. The later stages do nothing unless this finds the probe due.
void plan_probe(spank_t spank, const ProbeSettings& settings) {
  if (!probe_is_due(spank, settings)) return;
  void* shared = mmap(nullptr, sizeof(std::atomic<bool>), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) throw std::bad_alloc();
  planned_probe = {settings, new (shared) std::atomic<bool>(false)};
}

/// The new process shares the task's cgroups, and becomes the job's user before it does anything
/// else.
void fork_probe(spank_t spank) {
  if (!planned_probe) return;
  PlannedProbe& probe = *planned_probe;
  // A process forked before this would run the user's environment outside the job's limits.
  const auto end = std::chrono::steady_clock::now() + kConfinementAllowance;
  while (!*probe.task_is_confined) {
    if (std::chrono::steady_clock::now() >= end) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return;
  probe.pid = fork();
  if (probe.pid == 0) {
    close(ends[0]);
    without_exceptions([&] { become_probe(spank, probe.settings, ends[1]); });
    _exit(1);
  }
  close(ends[1]);
  probe.socket = ends[0];
}

/// After the hints are set. Does not return when the job is requeued, and never fails the job.
void probe_before_script(spank_t spank) {
  if (!planned_probe) return;
  const PlannedProbe& probe = *planned_probe;
  if (probe.pid < 0) {
    dprintf(STDERR_FILENO, "railyard-probe: inconclusive: its process could not be started\n");
    return;
  }
  // A requeue sends SIGTERM. If this task died of it, Slurm would kill the probe before it had
  // excluded the bad nodes. After scancel the signal is only delayed until the probe has died of
  // it.
  sigset_t terminate;
  sigset_t usual;
  sigemptyset(&terminate);
  sigaddset(&terminate, SIGTERM);
  sigprocmask(SIG_BLOCK, &terminate, &usual);
  start_probe(spank, probe.socket);
  if (probe_requeued_the_job(probe)) _exit(0);
  // slurmstepd's own handler would swallow the signal, and the script would start.
  std::signal(SIGTERM, SIG_DFL);
  sigprocmask(SIG_SETMASK, &usual, nullptr);
}

}  // namespace

void load_step_config(std::span<char*> arguments) {
  // This is slurmd's environment, not the job's.
  slurmds_conf = default_slurm_conf();
  std::string path = config_path_beside(slurmds_conf);
  for (const std::string_view argument : arguments) {
    if (argument.starts_with("conf=/")) {
      path = argument.substr(argument.find('/'));
    } else {
      slurm_info("railyard: ignoring '%s' in plugstack.conf; expected conf=/PATH", argument.data());
    }
  }
  try {
    require_as_trusted_as_slurm(path);
    step_config = load_config(path);
  } catch (const InputError& error) {
    slurm_info("railyard: no hints: %s", error.what());
  }
}

extern "C" int slurm_spank_user_init(spank_t spank, int, char*[]) {
  without_exceptions([&] { prepare_step(spank); });
  if (step_config) without_exceptions([&] { plan_probe(spank, step_config->probe); });
  return 0;
}

/// Slurm has now put the task in its cgroups.
extern "C" int slurm_spank_task_post_fork(spank_t, int, char*[]) {
  if (planned_probe) *planned_probe->task_is_confined = true;
  return 0;
}

extern "C" int slurm_spank_task_init_privileged(spank_t spank, int, char*[]) {
  fork_probe(spank);
  return 0;
}

/// In the task, which has no privilege left.
extern "C" int slurm_spank_task_init(spank_t spank, int, char*[]) {
  without_exceptions([&] {
    prepare_task(spank);
    probe_before_script(spank);
  });
  return 0;
}

}  // namespace railyard
