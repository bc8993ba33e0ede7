#include "topo/base/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <system_error>
#include <thread>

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
int spawn_in_own_group(Launch& launch, int output, int errors, pid_t& pid) {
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
  const int error =
      posix_spawnp(&pid, launch.argv[0].c_str(), &files, &attributes, c_strings(launch.argv).data(),
                   c_strings(launch.environment).data());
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

std::vector<char*> c_strings(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (std::size_t i = 0; i < strings.size(); ++i) pointers[i] = strings[i].data();
  return pointers;
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string own_node_name() {
  if (std::string name = variable("SLURMD_NODENAME"); !name.empty()) return name;
  char host[256] = {};
  gethostname(host, sizeof host - 1);
  return {host, std::strcspn(host, ".")};
}

ProcessResult run_process(Launch launch, std::chrono::milliseconds deadline, int first_signal) {
  throw_if_stopped();
  const CapturedStream output;
  const CapturedStream errors;
  pid_t pid = 0;
  if (const int error = spawn_in_own_group(launch, output.fd(), errors.fd(), pid); error != 0) {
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

}  // namespace railyard
