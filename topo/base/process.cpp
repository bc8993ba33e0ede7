#include "topo/base/process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <optional>
#include <system_error>
#include <thread>

#include "topo/base/stop.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

// A file in memory for one of the child's streams. Unlike a pipe, it never blocks the child, and a
// grandchild that keeps it open cannot hold us up.
class CapturedStream {
 public:
  CapturedStream() : fd_(memfd_create("railyard", MFD_CLOEXEC)) {
    if (fd_ < 0) throw std::system_error(errno, std::generic_category(), "memfd_create");
    fcntl(fd_, F_SETFL, O_APPEND);
  }
  CapturedStream(const CapturedStream&) = delete;
  CapturedStream& operator=(const CapturedStream&) = delete;
  ~CapturedStream() { close(fd_); }

  int fd() const { return fd_; }

  std::string text() const {
    std::string content;
    char buffer[16384];
    for (ssize_t count = 0; (count = pread(fd_, buffer, sizeof buffer, content.size())) > 0;) {
      content.append(buffer, count);
    }
    return content;
  }

 private:
  int fd_;
};

// Returns an errno value.
int spawn_in_own_group(const std::vector<std::string>& argv, int output, int errors, pid_t& pid) {
  std::vector<char*> words;
  words.reserve(argv.size() + 1);
  for (const std::string& word : argv) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, errors, STDERR_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  const int error = posix_spawnp(&pid, words[0], &files, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  return error;
}

std::optional<int> wait_for_exit(pid_t pid, std::chrono::milliseconds limit, bool heed_stop) {
  const auto end = std::chrono::steady_clock::now() + limit;
  for (;;) {
    int status = 0;
    const pid_t ended = waitpid(pid, &status, WNOHANG);
    if (ended == pid) return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    if (ended < 0) throw std::system_error(errno, std::generic_category(), "waitpid");
    if (std::chrono::steady_clock::now() >= end || (heed_stop && stop_is_requested))
      return std::nullopt;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

}  // namespace

ProcessResult run_process(const std::vector<std::string>& argv, std::chrono::milliseconds deadline,
                          int first_signal) {
  throw_if_stopped();
  const CapturedStream output;
  const CapturedStream errors;
  pid_t pid = 0;
  if (const int error = spawn_in_own_group(argv, output.fd(), errors.fd(), pid); error != 0) {
    return {.status = 127, .errors = std::generic_category().message(error)};
  }
  std::optional<int> status = wait_for_exit(pid, deadline, true);
  const bool timed_out = !status;
  for (const int signal : {first_signal, SIGKILL}) {
    if (status) break;
    kill(-pid, signal);
    status = wait_for_exit(pid, std::chrono::seconds(2), false);
  }
  if (timed_out) throw_if_stopped();
  return {status.value_or(128 + SIGKILL), timed_out, output.text(), errors.text()};
}

std::string output_of(const std::vector<std::string>& argv, std::chrono::milliseconds deadline) {
  ProcessResult result = run_process(argv, deadline);
  if (result.status == 0 && !result.timed_out) return std::move(result.output);
  const std::string_view said = trim(result.errors.empty() ? result.output : result.errors);
  throw std::runtime_error(fmt::format(
      "'{}' failed: {}", printable(fmt::format("{:.100}", fmt::format("{}", fmt::join(argv, " ")))),
      result.timed_out ? "no answer in time" : printable(said.substr(0, said.find('\n')))));
}

}  // namespace railyard
