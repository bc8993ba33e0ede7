#include "topo/sweep/log.h"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <utility>

#include "topo/base/strings.h"

namespace railyard {
namespace {

// The variable is inherited, so it counts only if it names our own standard error.
bool logs_to_journal() {
  const char* stream = std::getenv("JOURNAL_STREAM");
  struct stat file {};
  return stream != nullptr && fstat(STDERR_FILENO, &file) == 0 &&
         fmt::format("{}:{}", file.st_dev, file.st_ino) == stream;
}

std::string line_prefix(Severity severity) {
  if (logs_to_journal()) return fmt::format("<{}>", static_cast<int>(severity));
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  char stamp[32];
  std::strftime(stamp, sizeof stamp, "%FT%T", localtime_r(&now, &local));
  if (severity == Severity::Info) return fmt::format("[{}] ", stamp);
  return fmt::format("[{}] {}: ", stamp, severity == Severity::Error ? "error" : "warning");
}

}  // namespace

void log_line(Severity severity, std::string_view text) {
  // Not fmt::print, which throws when the log's disk is full.
  std::fputs((line_prefix(severity) + printable(text) + '\n').c_str(), stderr);
}

void TroubleLog::report(Severity severity, const std::string& text) {
  if (this_sweep_.insert(text).second && !last_sweep_.contains(text)) log_line(severity, text);
}

void TroubleLog::next_sweep() { last_sweep_ = std::exchange(this_sweep_, {}); }

}  // namespace railyard
