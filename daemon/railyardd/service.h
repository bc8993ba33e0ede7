// railyardd as a process: its log, its lock, its signals, and systemd's notifications and watchdog.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

#include "topo/base/process.h"

namespace railyard {

/// With syslog's numbers.
enum class Severity : std::uint8_t { Error = 3, Warning = 4, Info = 6 };

/// One printable line on standard error, with the time or with the level that the journal reads.
void log_line(Severity severity, std::string_view text);

/// Logs a trouble when it appears, and not again in each sweep that it lasts. Only the main thread
/// may call these two.
void log_trouble(Severity severity, const std::string& text);
void end_sweep_in_log();

/// Makes this process the only railyardd of a StateDir, until it ends. Throws InputError that names
/// the holder's process id, or the cause.
void lock_state_dir(const std::string& state_dir);

enum class Wakeup : std::uint8_t { Time, Reload, Stop };

/// Takes SIGHUP, SIGINT and SIGTERM in a thread of its own, so create it before any other thread.
/// The last two call request_stop(), which cuts a sweep short.
class Service {
 public:
  Service();
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  ~Service();

  /// The watchdog is fed for this long. After that the sweep counts as hung.
  void allow(std::chrono::seconds time);

  /// Returns early for a signal, also one that came during the sweep.
  Wakeup wait_until(std::chrono::steady_clock::time_point time);

 private:
  void watch();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::chrono::steady_clock::time_point allowed_until_;
  bool reload_ = false;
  bool finished_ = false;
  std::thread watcher_;
};

/// Such as "READY=1". Does nothing outside systemd.
void notify_systemd(const std::string& state);

/// Runs a program that railyard.conf names, with no arguments and in the daemon's environment.
/// Throws std::exception if other users can change it.
ProcessResult run_site_program(const std::string& program, std::string input,
                               std::chrono::seconds deadline);

}  // namespace railyard
