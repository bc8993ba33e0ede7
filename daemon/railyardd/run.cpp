#include "daemon/railyardd/run.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <string>

#include "daemon/railyardd/service.h"
#include "daemon/railyardd/sweeper.h"
#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/process.h"
#include "topo/base/strings.h"
#include "topo/slurm/trusted_files.h"

namespace railyard {
namespace {

/// Makes this process the only railyardd of a StateDir. The kernel releases the lock however the
/// process ends, and children do not inherit it.
class InstanceLock {
 public:
  /// Creates the folder. Throws InputError that names the holder's process id, or the cause.
  explicit InstanceLock(const std::string& state_dir);
  InstanceLock(const InstanceLock&) = delete;
  InstanceLock& operator=(const InstanceLock&) = delete;
  ~InstanceLock();

 private:
  int fd_ = -1;
};

InstanceLock::InstanceLock(const std::string& state_dir) {
  const std::string path = state_dir + "/railyardd.lock";
  std::error_code error;
  std::filesystem::create_directories(state_dir, error);
  // Private, because whoever can open the file can lock it and keep the daemon from starting.
  if (!error) fd_ = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
  if (fd_ < 0) {
    throw InputError(fmt::format("{}: {}; run as root, or set StateDir in railyard.conf", path,
                                 error ? error.message() : std::generic_category().message(errno)));
  }
  struct flock lock {
    .l_type = F_WRLCK, .l_whence = SEEK_SET
  };
  if (fcntl(fd_, F_SETLK, &lock) == 0) return;
  const int cause = errno;
  const bool held = fcntl(fd_, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
  close(fd_);
  if (!held) throw InputError(fmt::format("{}: {}", path, std::generic_category().message(cause)));
  throw InputError(fmt::format(
      "another railyardd (process {}) is using {}; send it SIGHUP for a sweep now, or stop it",
      lock.l_pid, state_dir));
}

InstanceLock::~InstanceLock() { close(fd_); }

// Someone waits for --once. Its next run goes on where this one stopped.
constexpr std::chrono::seconds kOnceCounterBudget{1};
// A loss that is real should not wait for whole intervals to be confirmed.
constexpr std::chrono::seconds kRescanPause{10};

Config parse_daemon_config(const DaemonOptions& options) {
  if (!options.config_path) return load_trusted_config(config_path_beside(default_slurm_conf()));
  require_trusted(*options.config_path);
  return parse_config(read_typed_file(*options.config_path), *options.config_path);
}

// The plugins follow Mode with no signal, so an admin who turns Railyard off expects the same here.
void follow_mode(Sweeper& sweeper, const DaemonOptions& options) try {
  sweeper.set_mode(parse_daemon_config(options).mode);
} catch (const InputError&) {
  // A reload reports it.
}

Config read_daemon_config(const DaemonOptions& options) {
  Config config = parse_daemon_config(options);
  // First, so that no other user can make it after the check. InstanceLock reports a failure.
  std::error_code failure;
  std::filesystem::create_directories(config.state_dir, failure);
  require_trusted_paths(config);
  for (const std::string& error : config.errors) log_line(Severity::Error, error);
  return config;
}

void prepare_process() {
  // slurmctld and the users' commands read the map.
  umask(022);
  // A closed log or a file size limit is a failed write like any other.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // Children are waited for, which an ignored SIGCHLD from the parent would prevent.
  std::signal(SIGCHLD, SIG_DFL);
}

// Empty when a stop cuts it short.
std::optional<SweepResult> sweep_unless_stopped(Sweeper& sweeper,
                                                std::chrono::milliseconds counter_budget) try {
  return sweeper.sweep(counter_budget);
} catch (const Stopped&) {
  log_line(Severity::Info, "the sweep was cut short");
  return std::nullopt;
}

ExitStatus sweep_once(const Config& config) {
  Sweeper sweeper(config, [](std::chrono::seconds) {});
  const auto result = sweep_unless_stopped(sweeper, kOnceCounterBudget);
  sweeper.save_memory();
  if (result == SweepResult::Ok) return ExitStatus::Fine;
  return result == SweepResult::HeldBack ? ExitStatus::Findings : ExitStatus::BadInput;
}

void reload(Sweeper& sweeper, const DaemonOptions& options) {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  notify_systemd(fmt::format("RELOADING=1\nMONOTONIC_USEC={}",
                             std::chrono::floor<std::chrono::microseconds>(now).count()));
  try {
    sweeper.reconfigure(read_daemon_config(options));
    log_line(Severity::Info, "reloaded the configuration");
  } catch (const std::exception& error) {
    log_line(Severity::Error, fmt::format("{}; the old configuration stays", error.what()));
  }
  notify_systemd("READY=1");
}

void sweep_until_stopped(const Config& config, const DaemonOptions& options, Service& service) {
  // Before the first scan, so that a fabric in trouble cannot hold up the boot.
  notify_systemd("READY=1\nSTATUS=scanning");
  log_line(Severity::Info, fmt::format("sweeping every {} s into {}",
                                       config.daemon.scan_interval_seconds, config.state_dir));
  Sweeper sweeper(config, [&service](std::chrono::seconds time) { service.allow(time); });
  for (Wakeup wakeup = Wakeup::Time; wakeup != Wakeup::Stop;) {
    if (wakeup == Wakeup::Reload) reload(sweeper, options);
    if (wakeup == Wakeup::Time) follow_mode(sweeper, options);
    const std::chrono::milliseconds interval = std::min<std::chrono::seconds>(
        std::chrono::seconds(sweeper.config().daemon.scan_interval_seconds),
        std::chrono::days(365));
    const auto start = std::chrono::steady_clock::now();
    const auto result = sweep_unless_stopped(
        sweeper, std::min<std::chrono::milliseconds>(interval / 2, std::chrono::minutes(1)));
    if (!result) break;
    notify_systemd("STATUS=" + printable(sweeper.summary()));
    const auto pause = result == SweepResult::Ok
                           ? interval
                           : std::min<std::chrono::milliseconds>(interval, kRescanPause);
    // However long a sweep takes, the fabric gets some rest after it.
    wakeup =
        service.wait_until(std::max(start + pause, std::chrono::steady_clock::now() + pause / 4));
  }
  sweeper.save_memory();
  log_line(Severity::Info, "stopped");
}

}  // namespace

ExitStatus run_daemon(const DaemonOptions& options) {
  prepare_process();
  Service service;
  const Config config = read_daemon_config(options);
  const InstanceLock lock(config.state_dir);
  if (options.once) return sweep_once(config);
  sweep_until_stopped(config, options, service);
  return ExitStatus::Fine;
}

}  // namespace railyard
