// Numbers, spans and dates as people, spreadsheets and programs write them. Each reader is empty
// for text that it does not understand.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace railyard {

/// Empty, or a word such as Unknown or N/A.
bool is_unset_value(std::string_view text);

/// A finite number from 0 to 10^13. `decimal` is '.' or ','. The other of the two, a space or an
/// apostrophe may part its thousands.
std::optional<double> parse_amount(std::string_view text, char decimal);

/// In seconds: sacct's [DD-][HH:]MM:SS, or with units, as in "1h30m" and "2 days, 3:00:00".
std::optional<double> parse_span(std::string_view text);

/// How to read such as 01/02/2026. With points between the numbers, the day is always first.
enum class DateOrder : std::uint8_t { DayFirst, MonthFirst };

struct Date {
  /// Since the epoch. A time that names no zone is taken for UTC.
  double seconds = 0;
  bool has_zone = false;
  bool operator==(const Date&) const = default;
};

/// A date from 1970 on, in numbers or with an English month, and maybe a time of day with AM or PM
/// and an offset from UTC. A zone such as CET is not understood, nor is such as 01/02/2026
/// without an `order`.
std::optional<Date> parse_date(std::string_view text, std::optional<DateOrder> order);

}  // namespace railyard
