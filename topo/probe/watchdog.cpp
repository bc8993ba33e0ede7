#include "topo/probe/watchdog.h"

#include <fmt/core.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>

namespace railyard {
namespace {

std::chrono::steady_clock::time_point seconds_from_now(double seconds) {
  return std::chrono::steady_clock::now() + std::chrono::milliseconds(std::lround(seconds * 1000));
}

}  // namespace

Watchdog::Watchdog(double deadline_seconds, LastWords last_words)
    : deadline_(seconds_from_now(deadline_seconds)),
      deadline_problem_(fmt::format(
          "the deadline of {:g} s passed before the probe had finished; raise --deadline or "
          "ProbeDeadline",
          deadline_seconds)),
      last_words_(std::move(last_words)),
      alarm_(deadline_),
      problem_(deadline_problem_),
      thread_([this] { watch(); }) {}

Watchdog::~Watchdog() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

void Watchdog::remember(ProbeReport report) {
  const std::scoped_lock lock(mutex_);
  latest_ = std::move(report);
}

ProbeReport Watchdog::latest() {
  const std::scoped_lock lock(mutex_);
  return latest_;
}

void Watchdog::await_peers(double seconds, const std::function<void()>& wait) {
  const Clock::time_point alarm = seconds_from_now(seconds);
  if (alarm < deadline_) {
    set_alarm(alarm, fmt::format("a peer is missing: not every task answered within {:.0f} s; "
                                 "check that railyard-probe starts on every node",
                                 seconds));
  }
  wait();
  set_alarm(deadline_, deadline_problem_);
}

void Watchdog::set_alarm(Clock::time_point alarm, std::string problem) {
  const std::scoped_lock lock(mutex_);
  alarm_ = alarm;
  problem_ = std::move(problem);
  changed_.notify_one();
}

void Watchdog::watch() {
  std::unique_lock lock(mutex_);
  while (!stopping_ && Clock::now() < alarm_) changed_.wait_until(lock, Clock::time_point(alarm_));
  if (stopping_) return;
  latest_.problem = problem_;
  last_words_(latest_);
  std::fflush(nullptr);
  std::_Exit(EXIT_FAILURE);
}

}  // namespace railyard
