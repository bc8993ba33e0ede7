#include "plugin/engine/worker.h"

#include <pthread.h>
#include <unistd.h>

#include <condition_variable>
#include <csignal>
#include <mutex>
#include <optional>
#include <tuple>
#include <utility>

#include "plugin/engine/crash_guard.h"

namespace railyard {
namespace {

using SteadyClock = std::chrono::steady_clock;
constexpr std::chrono::seconds kLongestStep{5};

/// A new thread inherits the mask, and slurmctld expects its signals in a thread of its own. Those
/// of faults stay open, or they would end the process without reaching a handler.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t most;
    sigfillset(&most);
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&most, fault);
    pthread_sigmask(SIG_SETMASK, &most, &before_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;

 private:
  sigset_t before_{};
};

}  // namespace

struct Worker::State {
  explicit State(std::chrono::milliseconds between) : pause(between) {}

  const pid_t owner = getpid();
  const std::chrono::milliseconds pause;
  std::mutex mutex;
  std::condition_variable changed;
  std::optional<SteadyClock::time_point> busy_since;
  std::optional<SteadyClock::time_point> hurried_at;
  bool hurried = false;
  bool stepped = false;
  bool stopping = false;
  bool ended = false;
};

Worker::Worker(std::function<void(bool)> step, std::chrono::milliseconds pause, const char* name)
    : state_(std::make_shared<State>(pause)) {
  const SignalsBlocked blocked;
  thread_ = std::make_unique<std::thread>([state = state_, step = std::move(step), name] {
    pthread_setname_np(pthread_self(), name);
    railyard_enter(0);
    std::unique_lock lock(state->mutex);
    while (!state->ended) {
      const bool last = state->stopping;
      state->hurried = false;
      state->busy_since = SteadyClock::now();
      lock.unlock();
      step(last);
      lock.lock();
      state->busy_since.reset();
      state->stepped = true;
      state->ended = last;
      state->changed.notify_all();
      state->changed.wait_for(lock, state->pause,
                              [&] { return state->stopping || state->hurried; });
    }
  });
}

void Worker::await_first_step(std::chrono::milliseconds most) const {
  std::unique_lock lock(state_->mutex);
  state_->changed.wait_for(lock, most, [&] { return state_->stepped; });
}

void Worker::hurry() {
  const std::lock_guard lock(state_->mutex);
  const SteadyClock::time_point now = SteadyClock::now();
  if (state_->hurried_at && now < *state_->hurried_at + state_->pause) return;
  state_->hurried_at = now;
  state_->hurried = true;
  state_->changed.notify_all();
}

bool Worker::hangs() const {
  const std::lock_guard lock(state_->mutex);
  return state_->busy_since && SteadyClock::now() > *state_->busy_since + kLongestStep;
}

bool Worker::stop(std::chrono::milliseconds most) {
  // A child may have been forked while the mutex was held.
  if (getpid() != state_->owner) {
    std::ignore = thread_.release();
    return false;
  }
  std::unique_lock lock(state_->mutex);
  state_->stopping = true;
  state_->changed.notify_all();
  if (!thread_->joinable()) return state_->ended;
  const bool ended = state_->changed.wait_for(lock, most, [&] { return state_->ended; });
  lock.unlock();
  ended ? thread_->join() : thread_->detach();
  return ended;
}

}  // namespace railyard
