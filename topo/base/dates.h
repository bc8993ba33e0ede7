// Dates and times as people, spreadsheets and programs write them.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace railyard {

/// How to read such as 01/02/2026. With points between the numbers, the day is always first.
enum class DateOrder : std::uint8_t { DayFirst, MonthFirst };

struct Date {
  /// Since the epoch. A time that names no zone is taken for UTC.
  double seconds = 0;
  bool has_zone = false;
  bool operator==(const Date&) const = default;
};

/// A date from 1970 on, in numbers or with an English month, and maybe a time of day with AM or PM
/// and an offset from UTC. Empty for anything else, also for a zone such as CET.
std::optional<Date> parse_date(std::string_view text, DateOrder order);

}  // namespace railyard
