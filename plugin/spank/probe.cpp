#include "plugin/spank/plugin.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <grp.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <new>
#include <optional>
#include <thread>
#include <vector>

#include "topo/base/error.h"
#include "topo/base/process.h"
#include "topo/base/strings.h"
#include "topo/slurm/trusted_files.h"

namespace railyard {
namespace {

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

bool probe_is_due(spank_t spank, const ProbeSettings& settings, bool asked) {
  if (!asked && settings.min_nodes == 0) return false;
  std::uint32_t step = 0;
  spank_get_item(spank, S_JOB_STEPID, &step);
  if (step != kBatchScriptStep) return false;
  // S_JOB_NNODES counts only the batch step's one node.
  char nodes[16] = "0";
  spank_getenv(spank, "SLURM_JOB_NUM_NODES", nodes, sizeof nodes);
  return asked || std::strtoul(nodes, nullptr, 10) >= settings.min_nodes;
}

// The bin folder of the prefix that holds this plugin, whether in lib or in lib/ARCHITECTURE.
std::string probe_program(const ProbeSettings& settings) {
  if (!settings.program.empty()) return settings.program;
  Dl_info plugin{};
  if (dladdr(reinterpret_cast<void*>(&probe_before_script), &plugin) != 0) {
    const std::string folder = std::filesystem::path(plugin.dli_fname).parent_path();
    for (const char* prefix : {"/../..", "/../../.."}) {
      std::string program = folder + prefix + "/bin/railyard-probe";
      if (access(program.c_str(), X_OK) == 0) return program;
    }
  }
  return "railyard-probe";
}

std::vector<std::string_view> job_variables(spank_t spank) {
  char** job = nullptr;
  spank_get_item(spank, S_JOB_ENV, &job);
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

}  // namespace

void plan_probe(spank_t spank, const ProbeSettings& settings, bool asked) {
  if (!probe_is_due(spank, settings, asked)) return;
  void* shared = mmap(nullptr, sizeof(std::atomic<bool>), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) throw std::bad_alloc();
  planned_probe = {settings, new (shared) std::atomic<bool>(false)};
}

void note_task_is_confined() {
  if (planned_probe) *planned_probe->task_is_confined = true;
}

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

}  // namespace railyard
