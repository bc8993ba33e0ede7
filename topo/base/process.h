// This process's environment, and other programs, run with no shell and under a deadline.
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

/// An environment variable. Empty when it is not set.
std::string variable(const char* name);

/// Slurm's name for this node, or else its short host name.
std::string own_node_name();

/// A program to run. It is looked up in PATH and gets an empty standard input.
struct Launch {
  std::vector<std::string> argv;
  /// NAME=value.
  std::vector<std::string> environment;
};

/// As exec takes them, ended by a null.
std::vector<char*> c_strings(std::vector<std::string>& strings);

/// At the deadline the program's process group gets `first_signal`, then SIGKILL, and what it had
/// written so far is returned. After request_stop() the group is ended in the same way, and this
/// throws Stopped.
ProcessResult run_process(Launch launch, std::chrono::milliseconds deadline, int first_signal);

}  // namespace railyard
