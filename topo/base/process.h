// This process's environment, and child processes, run with no shell and under a deadline.
#pragma once

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace railyard {

// Lets one thread end the others' waits for child processes, so that a program can stop promptly
// and still clean up.

/// Thrown by a wait that request_stop() has ended, once its child is gone. It is no std::exception,
/// since a handler for a failed step must not take it for one and carry on.
struct Stopped {};

inline std::atomic<bool> stop_is_requested = false;

/// For the whole process, and for good.
inline void request_stop() { stop_is_requested = true; }

inline void throw_if_stopped() {
  if (stop_is_requested) throw Stopped{};
}

struct ProcessResult {
  /// The exit status; 128 plus the signal after a signal; 127 when it could not start.
  int status = 0;
  bool timed_out = false;
  std::string output;
  std::string errors;
};

/// An environment variable. Empty when it is not set.
std::string variable(const char* name);

/// All of them, as NAME=value.
std::vector<std::string> own_environment();

/// Slurm's name for this node, or else its short host name.
std::string own_node_name();

/// The number itself for a user that this host does not know.
std::string user_name(std::uint32_t uid);

/// Takes a name or a number.
std::optional<std::uint32_t> user_id(const std::string& name);

/// A program to run. It is looked up in PATH.
struct Launch {
  std::vector<std::string> argv;
  /// NAME=value.
  std::vector<std::string> environment;
  /// Its whole standard input.
  std::string input;
};

/// As exec takes them, ended by a null.
std::vector<char*> c_strings(std::vector<std::string>& strings);

/// At the deadline the program's process group gets `first_signal`, then SIGKILL, and what it had
/// written so far is returned. After request_stop() the group is ended in the same way, and this
/// throws Stopped.
ProcessResult run_process(Launch launch, std::chrono::milliseconds deadline, int first_signal);

/// Runs `work` in a forked child and returns its result. What the child prints is discarded, and it
/// dies with the caller. Throws std::runtime_error if `work` throws, crashes or misses the
/// deadline, and Stopped after request_stop().
std::string run_in_child(const std::function<std::string()>& work,
                         std::chrono::milliseconds deadline);

}  // namespace railyard
