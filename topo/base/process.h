// Runs other programs, such as Slurm's commands, with no shell and under a deadline.
#pragma once

#include <chrono>
#include <csignal>
#include <string>
#include <vector>

namespace railyard {

struct ProcessResult {
  /// The exit status; 128 plus the signal after a signal; 127 when it could not start.
  int status = 0;
  bool timed_out = false;
  std::string output;
  std::string errors;
};

/// Looks `argv[0]` up in PATH and gives it an empty standard input. At the deadline its process
/// group gets `first_signal`, then SIGKILL, and what it had written so far is returned. After
/// request_stop() the group is ended in the same way, and this throws Stopped.
ProcessResult run_process(const std::vector<std::string>& argv, std::chrono::milliseconds deadline,
                          int first_signal = SIGTERM);

/// The standard output of a command that must succeed. Throws std::runtime_error with its message.
std::string output_of(const std::vector<std::string>& argv,
                      std::chrono::milliseconds deadline = std::chrono::seconds(30));

}  // namespace railyard
