// railyardd's log, which is its standard error.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>

namespace railyard {

/// With syslog's numbers.
enum class Severity : std::uint8_t { Error = 3, Warning = 4, Info = 6 };

/// One line, made printable, with the time or with the level that the journal reads.
void log_line(Severity severity, std::string_view text);

/// Logs a trouble when it appears, and not again in each sweep that it lasts.
class TroubleLog {
 public:
  void report(Severity severity, const std::string& text);
  void next_sweep();

 private:
  std::set<std::string> last_sweep_;
  std::set<std::string> this_sweep_;
};

}  // namespace railyard
