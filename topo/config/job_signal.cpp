#include "topo/config/job_signal.h"

#include <csignal>
#include <utility>

#include "topo/base/strings.h"

namespace railyard {
namespace {

// Those that Slurm knows.
constexpr std::pair<std::string_view, int> kSignalNames[] = {
    {"HUP", SIGHUP},   {"INT", SIGINT},   {"QUIT", SIGQUIT}, {"ABRT", SIGABRT}, {"KILL", SIGKILL},
    {"ALRM", SIGALRM}, {"TERM", SIGTERM}, {"CHLD", SIGCHLD}, {"USR1", SIGUSR1}, {"USR2", SIGUSR2},
    {"PIPE", SIGPIPE}, {"URG", SIGURG},   {"CONT", SIGCONT}, {"STOP", SIGSTOP}, {"TSTP", SIGTSTP},
    {"TTIN", SIGTTIN}, {"TTOU", SIGTTOU}, {"XCPU", SIGXCPU}};

}  // namespace

std::optional<JobSignal> parse_job_signal(std::string_view text) {
  std::string word = to_lower(text);
  JobSignal signal{.to_batch_shell = word.starts_with("b:")};
  if (signal.to_batch_shell) word.erase(0, 2);
  signal.number = parse_number<int>(word).value_or(0);
  if (word.starts_with("sig")) word.erase(0, 3);
  for (const auto& [name, number] : kSignalNames) {
    if (word == to_lower(name)) signal.number = number;
  }
  if (signal.number < 1 || signal.number >= NSIG) return std::nullopt;
  return signal;
}

std::string to_string(const JobSignal& signal) {
  std::string word = std::to_string(signal.number);
  for (const auto& [name, number] : kSignalNames) {
    if (number == signal.number) word = name;
  }
  return signal.to_batch_shell ? "B:" + word : word;
}

}  // namespace railyard
