// One task's part in a run of the probe.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

#include "daemon/probe/job.h"
#include "topo/health/probe_verdict.h"

namespace railyard {

// The probe's hard deadline. It has a thread of its own, since PMI-2 and a sick driver can both
// block forever.

class Watchdog {
 public:
  /// Gets the latest report with its `problem` set, on the watchdog's thread. The process then ends
  /// with status 1.
  using LastWords = std::function<void(const ProbeReport&)>;

  Watchdog(double deadline_seconds, LastWords last_words);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

  /// Keeps what is known so far.
  void remember(ProbeReport report);
  ProbeReport latest();
  /// Runs `wait`, and gives up on the other tasks if it takes longer than `seconds`.
  void await_peers(double seconds, const std::function<void()>& wait);

 private:
  using Clock = std::chrono::steady_clock;

  void watch();
  void set_alarm(Clock::time_point alarm, std::string problem);

  const Clock::time_point deadline_;
  const std::string deadline_problem_;
  const LastWords last_words_;
  std::mutex mutex_;
  std::condition_variable changed_;
  Clock::time_point alarm_;
  std::string problem_;
  ProbeReport latest_;
  bool stopping_ = false;
  std::thread thread_;
};

/// Every task of the step calls this, and all get the same report. Trouble along the way becomes
/// its `problem`. Throws InputError on bad options, before it contacts any other task.
ProbeReport take_part(const ProbeOptions& options, Watchdog& watchdog);

}  // namespace railyard
