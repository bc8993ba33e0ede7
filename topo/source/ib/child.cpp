#include "topo/source/ib/child.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <system_error>
#include <thread>

#include "topo/base/process.h"

namespace railyard {
namespace {

using ChildClock = std::chrono::steady_clock;

[[noreturn]] void be_child(const std::function<std::string()>& work, pid_t parent, int pipe) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  // The libraries print a line for each packet that is lost.
  const int null = open("/dev/null", O_WRONLY);
  dup2(null, STDOUT_FILENO);
  dup2(null, STDERR_FILENO);

  bool succeeded = true;
  std::string result;
  try {
    result = work();
  } catch (const std::exception& error) {
    succeeded = false;
    result = error.what();
  }
  // The flag comes last, so that its presence shows the answer to be whole.
  std::string answer;
  pack(answer, result);
  pack(answer, succeeded);
  for (std::string_view rest = answer; !rest.empty();) {
    const ssize_t count = write(pipe, rest.data(), rest.size());
    if (count < 0 && errno != EINTR) break;
    if (count > 0) rest.remove_prefix(count);
  }
  close(pipe);
  // Not _exit: ibsim's preloaded library gives up its client slot in a destructor.
  std::exit(0);
}

class Child {
 public:
  explicit Child(const std::function<std::string()>& work) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
      throw std::system_error(errno, std::generic_category(), "pipe");
    std::fflush(nullptr);
    const pid_t parent = getpid();
    pid_ = fork();
    if (pid_ == 0) be_child(work, parent, ends[1]);
    const int cause = errno;
    close(ends[1]);
    pipe_ = ends[0];
    if (pid_ > 0) return;
    close(pipe_);
    throw std::system_error(cause, std::generic_category(), "fork");
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    close(pipe_);
    if (status_) return;
    kill(pid_, SIGKILL);
    wait();
  }

  /// All that the child sends, or nothing if it has not finished by `end`.
  std::optional<std::string> receive(ChildClock::time_point end) const {
    std::string bytes;
    char buffer[65536];
    for (auto now = ChildClock::now(); now < end; now = ChildClock::now()) {
      throw_if_stopped();
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(end - now).count();
      pollfd watched{.fd = pipe_, .events = POLLIN};
      if (poll(&watched, 1, static_cast<int>(std::min<std::int64_t>(left, 100))) <= 0) continue;
      const ssize_t count = read(pipe_, buffer, sizeof buffer);
      if (count == 0) return bytes;
      if (count > 0) bytes.append(buffer, count);
    }
    return std::nullopt;
  }

  /// Gives up after two seconds: a process stuck in the driver does not end even on SIGKILL.
  std::optional<int> wait() {
    const auto end = ChildClock::now() + std::chrono::seconds(2);
    while (!status_ && ChildClock::now() < end) {
      int status = 0;
      if (waitpid(pid_, &status, WNOHANG) != 0) {
        status_ = status;
      } else {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
    }
    return status_;
  }

 private:
  pid_t pid_ = 0;
  int pipe_ = -1;
  std::optional<int> status_;
};

std::string describe_end(std::optional<int> status) {
  if (!status || !WIFSIGNALED(*status)) return "the child process ended without an answer";
  return fmt::format("the child process died of signal {} ({})", WTERMSIG(*status),
                     strsignal(WTERMSIG(*status)));
}

}  // namespace

std::string run_in_child(const std::function<std::string()>& work,
                         std::chrono::milliseconds deadline) {
  Child child(work);
  const std::optional<std::string> answer = child.receive(ChildClock::now() + deadline);
  if (!answer) {
    throw std::runtime_error(fmt::format("no answer within {:g} s", deadline.count() / 1000.0));
  }
  const std::optional<int> status = child.wait();
  std::string_view bytes = *answer;
  std::string result;
  if (bytes.size() > sizeof(std::size_t)) unpack(bytes, result);
  bool succeeded = false;
  if (bytes.size() != sizeof succeeded) throw std::runtime_error(describe_end(status));
  unpack(bytes, succeeded);
  if (!succeeded) throw std::runtime_error(result);
  return result;
}

}  // namespace railyard
