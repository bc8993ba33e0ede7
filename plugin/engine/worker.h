// A thread that does one chore over and over. A file system may hang for good, so each kind of I/O
// has a thread of its own, and nothing waits for one without a limit.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <thread>

namespace railyard {

class Worker {
 public:
  /// Calls `step` at once and after each `pause`, and with `last` set once more when it is stopped.
  /// `step` must not throw. The thread takes none of slurmctld's signals.
  Worker(std::function<void(bool last)> step, std::chrono::milliseconds pause,
         const char* name = "railyard");
  ~Worker() { stop({}); }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  void await_first_step(std::chrono::milliseconds most) const;
  /// Brings the next step forward to now, but at most once in the length of a pause.
  void hurry();
  /// Whether the present step has taken so long that its files seem to hang.
  bool hangs() const;
  /// False if the thread has not ended within `most`. It then lives on, and so must all that its
  /// step uses. A forked child has no thread, and always gets false.
  bool stop(std::chrono::milliseconds most);

 private:
  struct State;

  std::shared_ptr<State> state_;
  std::unique_ptr<std::thread> thread_;
};

}  // namespace railyard
