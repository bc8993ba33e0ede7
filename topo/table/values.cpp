#include "topo/table/values.h"

#include <cctz/time_zone.h>

#include <algorithm>
#include <chrono>
#include <string>
#include <utility>
#include <vector>

#include "topo/base/strings.h"

namespace railyard {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::size_t kLongestDate = 80;
constexpr double kLargestAmount = 1e13;
constexpr double kSecondsInDay = 86400;

/// [HH:]MM:SS
std::optional<double> parse_clock(std::string_view text) {
  const std::vector<std::string_view> parts = split(text, ":");
  const auto colons = static_cast<std::size_t>(std::count(text.begin(), text.end(), ':'));
  if (colons < 1 || colons > 2 || parts.size() != colons + 1) return std::nullopt;
  double seconds = 0;
  for (const std::string_view part : parts) {
    const std::optional<double> value = parse_amount(part, part.find(',') == part.npos ? '.' : ',');
    if (!value) return std::nullopt;
    seconds = seconds * 60 + *value;
  }
  return seconds;
}

std::optional<double> seconds_in_unit(std::string_view unit) {
  constexpr std::pair<std::string_view, double> kUnits[] = {
      {"seconds", 1},  {"secs", 1},   {"minutes", 60},        {"mins", 60},
      {"hours", 3600}, {"hrs", 3600}, {"days", kSecondsInDay}};
  for (const auto& [name, seconds] : kUnits) {
    if (!unit.empty() && name.starts_with(unit)) return seconds;
  }
  return std::nullopt;
}

std::optional<double> parse_parts_of_span(std::string_view text) {
  double seconds = 0;
  while (!text.empty()) {
    const std::size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
    if (text.substr(digits).starts_with(':')) {
      const std::optional<double> clock = parse_clock(text);
      return clock ? std::optional(seconds + *clock) : std::nullopt;
    }
    const std::optional<double> count = parse_amount(text.substr(0, digits), '.');
    text = trim(text.substr(digits));
    // sacct's dash follows the days.
    const bool dash = text.starts_with('-') && text.find(':') != std::string_view::npos;
    const std::string_view word = text.substr(0, dash ? 1 : text.find_first_of("0123456789, "));
    const std::optional<double> unit = dash ? kSecondsInDay : seconds_in_unit(word);
    if (!count || !unit) return std::nullopt;
    seconds += *count * *unit;
    text.remove_prefix(std::min(text.find_first_not_of(", ", word.size()), text.size()));
  }
  return seconds;
}

/// From 1, by the first three letters. Zero for any other word.
int month_named(std::string_view word) {
  constexpr std::string_view kMonths[] = {"jan", "feb", "mar", "apr", "may", "jun",
                                          "jul", "aug", "sep", "oct", "nov", "dec"};
  const auto* month = std::ranges::find(kMonths, word.substr(0, 3));
  return month == std::end(kMonths) ? 0 : month - kMonths + 1;
}

/// The numbers and names in a day such as "sun, mar 1st 2026": here mar, 1 and 2026.
std::vector<std::string_view> parts_of_day(std::string_view text) {
  constexpr std::string_view kFillers[] = {"t",   "at",  "of",  "st",  "nd",  "rd",  "th",
                                           "mon", "tue", "wed", "thu", "fri", "sat", "sun"};
  std::vector<std::string_view> parts;
  for (std::string_view word : split(text, " -/.,_")) {
    while (!word.empty()) {
      const bool is_number = starts_with_digit(word);
      const std::string_view part =
          word.substr(0, is_number ? word.find_first_not_of(kDigits) : word.find_first_of(kDigits));
      word.remove_prefix(part.size());
      if (is_number || std::ranges::count(kFillers, part.substr(0, 3)) == 0) parts.push_back(part);
    }
  }
  return parts;
}

std::optional<cctz::civil_day> parse_day(std::string_view text, std::optional<DateOrder> order) {
  const std::vector<std::string_view> parts = parts_of_day(text);
  if (parts.size() != 3) return std::nullopt;
  const bool year_first = starts_with_digit(parts[0]) && parts[0].size() == 4;
  const std::string_view year = parts[year_first ? 0 : 2];
  std::string_view month = parts[1];
  std::string_view day = parts[year_first ? 2 : 0];
  if (!year_first && starts_with_digit(month)) {
    const bool in_numbers = starts_with_digit(day);
    if (text.find('.') != text.npos) order = DateOrder::DayFirst;
    // In 26-03-01 the year could be at either end.
    const bool unclear = !order || (year.size() == 2 && text.find('-') != text.npos);
    if (in_numbers && unclear) return std::nullopt;
    if (!in_numbers || order == DateOrder::MonthFirst) std::swap(day, month);
  }
  std::optional<int> y = parse_number<int>(year);
  if (!y || (year.size() != 2 && year.size() != 4) || day.size() > 2) return std::nullopt;
  // As strptime takes a year of two digits.
  if (year.size() == 2) *y += *y < 69 ? 2000 : 1900;
  const int m = month.size() > 2 ? month_named(month) : parse_number<int>(month).value_or(0);
  const int d = parse_number<int>(day).value_or(0);
  // cctz would take the 30th of February for a day in March.
  const cctz::civil_day civil(*y, m, d);
  return civil.month() == m && civil.day() == d ? std::optional(civil) : std::nullopt;
}

/// Rewrites a time of day such as "3:05 p.m. gmt+1" as "3:05pm+01", and returns cctz's format of
/// it.
std::string tidy_clock(std::string& clock) {
  if (clock.empty()) return "";
  std::erase(clock, ' ');
  std::ranges::replace(clock, ',', '.');
  std::ranges::replace(clock, 'z', 'Z');
  const bool has_offset = clock.find_first_of("+-") != std::string::npos;
  const char* const utc = has_offset ? "" : "Z";
  for (const auto& [from, to] : {std::pair{".m.", "m"}, {"utc", utc}, {"gmt", utc}}) {
    if (const std::size_t at = clock.find(from); at != std::string::npos) clock.replace(at, 3, to);
  }
  const std::size_t zone = std::min(clock.find_first_of("+-Z"), clock.size());
  if (zone + 2 == clock.size()) clock.insert(zone + 1, "0");
  const bool has_seconds = std::count(clock.begin(), clock.begin() + zone, ':') > 1;
  const bool has_half = clock.find('m') != std::string::npos;
  return std::string(has_half ? "%I:%M" : "%H:%M") + (has_seconds ? ":%E*S" : "") +
         (has_half ? "%p" : "") + (zone < clock.size() ? "%Ez" : "");
}

}  // namespace

bool is_unset_value(std::string_view text) {
  if (starts_with_digit(text)) return false;
  constexpr std::string_view kWords[] = {"", "unknown", "none", "n/a", "na", "null", "nat", "-"};
  return std::ranges::count(kWords, to_lower(text)) > 0;
}

std::optional<double> parse_amount(std::string_view text, char decimal) {
  const char* const separators = decimal == '.' ? ", '" : ". '";
  const std::string_view whole = text.substr(0, text.find(decimal));
  const std::size_t first_group = whole.find_first_of(separators);
  std::string number(whole.substr(0, first_group));
  if (first_group != std::string_view::npos) {
    if (first_group == 0 || first_group > 3 || whole[0] == '0') return std::nullopt;
    for (std::string_view rest = whole.substr(first_group); !rest.empty(); rest.remove_prefix(4)) {
      const bool is_group = rest.size() >= 4 && rest[0] == whole[first_group] &&
                            parse_number<unsigned>(rest.substr(1, 3));
      if (!is_group) return std::nullopt;
      number += rest.substr(1, 3);
    }
  }
  if (whole.size() < text.size()) number.append(".").append(text.substr(whole.size() + 1));
  const std::optional<double> value = parse_number<double>(number);
  return value && *value >= 0 && *value <= kLargestAmount ? value : std::nullopt;
}

std::optional<double> parse_span(std::string_view text) {
  const std::optional<double> seconds = parse_parts_of_span(to_lower(text));
  return !text.empty() && seconds && *seconds <= kLargestAmount ? seconds : std::nullopt;
}

std::optional<Date> parse_date(std::string_view given, std::optional<DateOrder> order) {
  if (given.size() > kLongestDate) return std::nullopt;
  std::string text = to_lower(trim(given));
  // ISO 8601's basic form, 20260301T100000.
  if (text.size() >= 15 && text.find_first_not_of(kDigits) == 8 && text[8] == 't') {
    text.insert(13, ":").insert(11, ":").insert(6, "-").insert(4, "-");
  }
  std::string clock;
  if (const std::size_t colon = text.find(':'); colon != std::string::npos) {
    const std::size_t start = text.substr(0, colon).find_last_not_of(kDigits) + 1;
    // date(1) prints the year after the time of day.
    const bool year_follows = text.size() > colon + 5 && text[text.size() - 5] == ' ' &&
                              text.find_last_not_of(kDigits) == text.size() - 5;
    clock = text.substr(start, text.size() - start - (year_follows ? 5 : 0));
    text.erase(start, clock.size());
  }
  const std::optional<cctz::civil_day> day = parse_day(text, order);
  if (!day) return std::nullopt;
  const std::string format = tidy_clock(clock);
  cctz::time_point<std::chrono::microseconds> time;
  if (!cctz::parse(format, clock, cctz::utc_time_zone(), &time)) return std::nullopt;
  time += std::chrono::days(*day - cctz::civil_day());
  const double seconds = std::chrono::duration<double>(time.time_since_epoch()).count();
  if (seconds <= -kSecondsInDay) return std::nullopt;
  return Date{seconds, format.ends_with("%Ez")};
}

}  // namespace railyard
