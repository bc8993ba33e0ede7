#include "plugin/spank/probe.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <optional>
#include <thread>
#include <vector>

namespace railyard {
namespace {

// SLURM_BATCH_SCRIPT, from a header that needs Slurm's whole API.
constexpr std::uint32_t kBatchScriptStep = 0xfffffffb;
// Beyond the probe's own deadline, for srun and scontrol on a busy controller.
constexpr std::chrono::seconds kCommandAllowance{120};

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

// The job's PATH may lack srun and scontrol, so it gains the bin folder beside slurmstepd's.
std::vector<std::string> probe_environment(spank_t spank) {
  char** job = nullptr;
  spank_get_item(spank, S_JOB_ENV, &job);
  std::error_code unknown;
  const auto stepd = std::filesystem::read_symlink("/proc/self/exe", unknown);
  std::string path = fmt::format("{}/../bin:/usr/bin:/bin", stepd.parent_path().string());
  std::vector<std::string> variables;
  for (; job != nullptr && *job != nullptr; ++job) {
    const std::string_view variable = *job;
    if (variable.starts_with("PATH=")) {
      path = fmt::format("{}:{}", variable.substr(std::strlen("PATH=")), path);
    } else {
      variables.emplace_back(variable);
    }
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

std::vector<char*> c_strings(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

// The probe stays in the task's process group, so that Slurm's signals reach it.
std::optional<pid_t> start_probe(std::vector<std::string> command,
                                 std::vector<std::string> environment, const sigset_t& mask) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &mask);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  pid_t pid = 0;
  const int error = posix_spawnp(&pid, command[0].c_str(), &files, &attributes,
                                 c_strings(command).data(), c_strings(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error == 0) return pid;
  dprintf(STDERR_FILENO, "railyard-probe: inconclusive: cannot run %s: %s; see ProbeProgram\n",
          command[0].c_str(), std::strerror(error));
  return std::nullopt;
}

bool probe_requeued_the_job(pid_t probe, std::chrono::seconds limit) {
  const auto end = std::chrono::steady_clock::now() + limit;
  int status = 0;
  while (waitpid(probe, &status, WNOHANG) == 0) {
    if (std::chrono::steady_clock::now() >= end) {
      kill(probe, SIGKILL);
      dprintf(STDERR_FILENO, "railyard-probe: inconclusive: it did not end by its deadline\n");
      return false;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return WIFEXITED(status) && WEXITSTATUS(status) == kProbeRequeuedStatus;
}

}  // namespace

void probe_before_script(spank_t spank, const ProbeSettings& settings, bool asked) {
  if (!probe_is_due(spank, settings, asked)) return;
  std::vector<std::string> command = probe_command(settings);
  std::vector<std::string> environment = probe_environment(spank);
  // A requeue sends SIGTERM. If this task died of it, Slurm would kill the probe before it had
  // excluded the bad nodes. After scancel the signal is only delayed until the probe has died of
  // it.
  sigset_t terminate;
  sigset_t usual;
  sigemptyset(&terminate);
  sigaddset(&terminate, SIGTERM);
  sigprocmask(SIG_BLOCK, &terminate, &usual);
  const auto probe = start_probe(std::move(command), std::move(environment), usual);
  const auto limit = std::chrono::seconds(settings.deadline_seconds) + kCommandAllowance;
  if (probe && probe_requeued_the_job(*probe, limit)) _exit(0);
  sigprocmask(SIG_SETMASK, &usual, nullptr);
}

}  // namespace railyard
