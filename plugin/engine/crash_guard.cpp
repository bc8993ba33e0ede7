#include "plugin/engine/crash_guard.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <csignal>
#include <tuple>
#include <utility>

#include "topo/store/status.h"

namespace {

struct FatalSignal {
  int number;
  const char* name;
  struct sigaction before;
};

std::array<FatalSignal, 5> fatal_signals{{{SIGSEGV, "SIGSEGV"},
                                          {SIGBUS, "SIGBUS"},
                                          {SIGILL, "SIGILL"},
                                          {SIGFPE, "SIGFPE"},
                                          {SIGABRT, "SIGABRT"}}};
std::array<char, PATH_MAX> crash_file;
pid_t guarded_process = 0;

// In any other model, a thread's first use of these could allocate, which a handler must not.
[[gnu::tls_model("initial-exec")]] thread_local int guarded_depth = 0;
[[gnu::tls_model("initial-exec")]] thread_local std::uint32_t guarded_job = 0;

bool record_crash(const char* cause) {
  if (guarded_depth == 0 || getpid() != guarded_process) return false;
  std::array<char, 80> line{};
  const auto end = guarded_job == 0
                       ? fmt::format_to(line.data(), "{}\n", cause)
                       : fmt::format_to(line.data(), "{} on job {}\n", cause, guarded_job);
  const int file = open(crash_file.data(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
  if (file < 0) return true;
  std::ignore = write(file, line.data(), end - line.data());
  close(file);
  return true;
}

void on_fatal_signal(int number, siginfo_t* info, void*) {
  for (const FatalSignal& signal : fatal_signals) {
    if (signal.number != number) continue;
    record_crash(signal.name);
    sigaction(number, &signal.before, nullptr);
  }
  // A fault repeats by itself, with its address.
  if (info->si_code <= 0) std::ignore = raise(number);
}

}  // namespace

void railyard_enter(std::uint32_t job) {
  ++guarded_depth;
  guarded_job = job;
}

void railyard_leave() {
  --guarded_depth;
  guarded_job = 0;
}

int railyard_note_exit() { return record_crash("a fatal error") ? 1 : 0; }

void railyard::guard_against_crashes(const std::string& state_save_location) {
  const std::string path = crash_path(state_save_location);
  crash_file.at(path.copy(crash_file.data(), crash_file.size() - 1)) = '\0';
  if (std::exchange(guarded_process, getpid()) != 0) return;
  struct sigaction action {};
  action.sa_sigaction = on_fatal_signal;
  action.sa_flags = SA_SIGINFO;
  for (FatalSignal& signal : fatal_signals) sigaction(signal.number, &action, &signal.before);
}
