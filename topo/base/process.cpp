#include "topo/base/process.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <pwd.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <system_error>
#include <thread>

#include "topo/base/file.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

/// How long a process gets to end after a signal. One that is stuck in a driver outlives SIGKILL.
constexpr std::chrono::seconds kTimeToEnd{2};

// A file in memory for one of the child's streams. Unlike a pipe, it never blocks the child, and a
// grandchild that keeps it open cannot hold us up.
class CapturedStream : public OpenFile {
 public:
  CapturedStream() : OpenFile(memfd_create("railyard", MFD_CLOEXEC)) {
    if (fd() < 0) throw std::system_error(errno, std::generic_category(), "memfd_create");
    fcntl(fd(), F_SETFL, O_APPEND);
  }

  std::string text() const {
    std::string content;
    char buffer[16384];
    for (ssize_t count = 0; (count = pread(fd(), buffer, sizeof buffer, content.size())) > 0;) {
      content.append(buffer, count);
    }
    return content;
  }
};

// Returns an errno value.
int spawn_in_own_group(Launch& launch, int output, int errors, pid_t& pid) {
  const CapturedStream input;
  if (!write_all(input.fd(), launch.input) || lseek(input.fd(), 0, SEEK_SET) != 0) return errno;
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, input.fd(), STDIN_FILENO);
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

// Once `answer` has the whole result, `outcome` gets a '+'. For an error it gets a '-' and the
// message. The exit status would not do, since a sanitizer changes it where a library leaks.
[[noreturn]] void be_child(const std::function<std::string()>& work, pid_t parent, int answer,
                           int outcome) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  // The InfiniBand libraries print a line for each packet that is lost.
  const int null = open("/dev/null", O_WRONLY);
  dup2(null, STDOUT_FILENO);
  dup2(null, STDERR_FILENO);
  try {
    if (write_all(answer, work())) write_all(outcome, "+");
  } catch (const std::exception& error) {
    write_all(outcome, std::string("-") + error.what());
  }
  // Not _exit: ibsim's preloaded library gives up its client slot in a destructor.
  std::exit(0);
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

std::string user_name(std::uint32_t uid) {
  const passwd* user = getpwuid(uid);
  return user != nullptr ? user->pw_name : std::to_string(uid);
}

std::optional<std::uint32_t> user_id(const std::string& name) {
  const passwd* user = getpwnam(name.c_str());
  return user != nullptr ? user->pw_uid : parse_number<std::uint32_t>(name);
}

std::vector<std::string> own_environment() {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) entries.emplace_back(*entry);
  return entries;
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
    status = wait_for_exit(pid, kTimeToEnd, false);
  }
  if (timed_out) throw_if_stopped();
  return {status.value_or(128 + SIGKILL), timed_out, output.text(), errors.text()};
}

std::string run_in_child(const std::function<std::string()>& work,
                         std::chrono::milliseconds deadline) {
  throw_if_stopped();
  const CapturedStream answer;
  const CapturedStream outcome;
  // A caller that ignores SIGCHLD passes that on, and the child's status would be lost.
  std::signal(SIGCHLD, SIG_DFL);
  std::fflush(nullptr);
  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid < 0) throw std::system_error(errno, std::generic_category(), "fork");
  if (pid == 0) be_child(work, parent, answer.fd(), outcome.fd());
  const std::optional<int> status = wait_for_exit(pid, deadline, true);
  if (!status) {
    kill(pid, SIGKILL);
    wait_for_exit(pid, kTimeToEnd, false);
    throw_if_stopped();
  }
  const std::string said = outcome.text();
  if (said == "+") return answer.text();
  if (!said.empty()) throw std::runtime_error(said.substr(1));
  if (!status) {
    throw std::runtime_error(fmt::format("no answer within {:g} s", deadline.count() / 1000.0));
  }
  if (*status <= 128) throw std::runtime_error("the child process ended without an answer");
  throw std::runtime_error(fmt::format("the child process died of signal {} ({})", *status - 128,
                                       strsignal(*status - 128)));
}

}  // namespace railyard
