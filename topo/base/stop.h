// Lets one thread end the others' waits for child processes, so that a program can stop promptly
// and still clean up.
#pragma once

#include <atomic>

namespace railyard {

/// Thrown by a wait that request_stop() has ended, once its child is gone. It is no std::exception,
/// since a handler for a failed step must not take it for one and carry on.
struct Stopped {};

inline std::atomic<bool> stop_is_requested = false;

/// For the whole process, and for good.
inline void request_stop() { stop_is_requested = true; }

inline void throw_if_stopped() {
  if (stop_is_requested) throw Stopped{};
}

}  // namespace railyard
