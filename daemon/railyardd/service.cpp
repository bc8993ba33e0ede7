#include "daemon/railyardd/service.h"

#include <systemd/sd-daemon.h>

#include <csignal>
#include <utility>

#include "topo/base/process.h"

namespace railyard {
namespace {

constexpr std::chrono::seconds kIdleSlack{60};

sigset_t service_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGHUP, SIGINT, SIGTERM}) sigaddset(&signals, signal);
  return signals;
}

}  // namespace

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

}  // namespace railyard
