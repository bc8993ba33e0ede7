#include "daemon/railyardd/service.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <ctime>
#include <filesystem>
#include <set>
#include <utility>

#include "topo/base/error.h"
#include "topo/base/process.h"
#include "topo/base/strings.h"
#include "topo/slurm/trusted_files.h"

namespace railyard {
namespace {

// How long the watchdog is fed beyond the end of a pause.
constexpr std::chrono::seconds kIdleSlack{60};

std::set<std::string> troubles_of_last_sweep;
std::set<std::string> troubles_of_this_sweep;

// The variable is inherited, so it counts only if it names our own standard error.
bool logs_to_journal() {
  const char* stream = std::getenv("JOURNAL_STREAM");
  struct stat file {};
  return stream != nullptr && fstat(STDERR_FILENO, &file) == 0 &&
         fmt::format("{}:{}", file.st_dev, file.st_ino) == stream;
}

std::string line_prefix(Severity severity) {
  if (logs_to_journal()) return fmt::format("<{}>", static_cast<int>(severity));
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  char stamp[32];
  std::strftime(stamp, sizeof stamp, "%FT%T", localtime_r(&now, &local));
  if (severity == Severity::Info) return fmt::format("[{}] ", stamp);
  return fmt::format("[{}] {}: ", stamp, severity == Severity::Error ? "error" : "warning");
}

sigset_t service_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGHUP, SIGINT, SIGTERM}) sigaddset(&signals, signal);
  return signals;
}

}  // namespace

void log_line(Severity severity, std::string_view text) {
  // Not fmt::print, which throws when the log's disk is full.
  std::fputs((line_prefix(severity) + printable(text) + '\n').c_str(), stderr);
}

void log_trouble(Severity severity, const std::string& text) {
  if (troubles_of_this_sweep.insert(text).second && !troubles_of_last_sweep.contains(text)) {
    log_line(severity, text);
  }
}

void end_sweep_in_log() { troubles_of_last_sweep = std::exchange(troubles_of_this_sweep, {}); }

// The file stays open. The kernel releases the lock however the process ends, and children do not
// inherit it.
void lock_state_dir(const std::string& state_dir) {
  const std::string path = state_dir + "/railyardd.lock";
  std::error_code error;
  std::filesystem::create_directories(state_dir, error);
  // Private, because whoever can open the file can lock it and keep the daemon from starting.
  const int fd = error ? -1 : open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
  if (fd < 0) {
    throw InputError(fmt::format("{}: {}; run as root, or set StateDir in railyard.conf", path,
                                 error ? error.message() : std::generic_category().message(errno)));
  }
  struct flock lock {
    .l_type = F_WRLCK, .l_whence = SEEK_SET
  };
  if (fcntl(fd, F_SETLK, &lock) == 0) return;
  const int cause = errno;
  const bool held = fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
  close(fd);
  if (!held) throw InputError(fmt::format("{}: {}", path, std::generic_category().message(cause)));
  throw InputError(fmt::format(
      "another railyardd (process {}) is using {}; send it SIGHUP for a sweep now, or stop it",
      lock.l_pid, state_dir));
}

void notify_systemd(const std::string& state) { sd_notify(0, state.c_str()); }

Service::Service() {
  const sigset_t signals = service_signals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  allow(kIdleSlack);
  watcher_ = std::thread([this] { watch(); });
}

Service::~Service() {
  {
    const std::lock_guard lock(mutex_);
    finished_ = true;
  }
  pthread_kill(watcher_.native_handle(), SIGHUP);
  watcher_.join();
}

void Service::allow(std::chrono::seconds time) {
  const std::lock_guard lock(mutex_);
  allowed_until_ = std::chrono::steady_clock::now() + time;
}

Wakeup Service::wait_until(std::chrono::steady_clock::time_point time) {
  std::unique_lock lock(mutex_);
  allowed_until_ = std::max(time, std::chrono::steady_clock::now()) + kIdleSlack;
  changed_.wait_until(lock, time, [this] { return stop_is_requested || reload_; });
  if (stop_is_requested) return Wakeup::Stop;
  return std::exchange(reload_, false) ? Wakeup::Reload : Wakeup::Time;
}

void Service::watch() {
  const sigset_t signals = service_signals();
  std::uint64_t microseconds = 0;
  const bool watched = sd_watchdog_enabled(0, &microseconds) > 0;
  microseconds = watched ? microseconds / 3 : 3'600'000'000;
  const timespec period{static_cast<time_t>(microseconds / 1'000'000),
                        static_cast<long>(microseconds % 1'000'000 * 1000)};
  for (;;) {
    const int signal = sigtimedwait(&signals, nullptr, &period);
    const std::lock_guard lock(mutex_);
    if (finished_) return;
    if (watched && std::chrono::steady_clock::now() < allowed_until_) notify_systemd("WATCHDOG=1");
    reload_ = reload_ || signal == SIGHUP;
    if (signal == SIGINT || signal == SIGTERM) {
      notify_systemd("STOPPING=1");
      request_stop();
    }
    changed_.notify_all();
  }
}

ProcessResult run_site_program(const std::string& program, std::string input,
                               std::chrono::seconds deadline) {
  require_trusted(program);
  return run_process({{program}, own_environment(), std::move(input)}, deadline, SIGTERM);
}

}  // namespace railyard
