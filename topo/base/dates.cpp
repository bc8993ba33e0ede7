#include "topo/base/dates.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <string>
#include <vector>

#include "topo/base/strings.h"

namespace railyard {
namespace {

constexpr std::string_view kDateDigits = "0123456789";
constexpr std::string_view kDateLetters = "abcdefghijklmnopqrstuvwxyz";
constexpr std::size_t kLongestDate = 80;

std::string_view take_run(std::string_view& text, std::string_view alphabet) {
  const std::string_view run = text.substr(0, text.find_first_not_of(alphabet));
  text.remove_prefix(run.size());
  return run;
}

bool take_prefix(std::string_view& text, std::string_view prefix) {
  const bool there = text.starts_with(prefix);
  if (there) text.remove_prefix(prefix.size());
  return there;
}

/// -1 for what is not a short number.
int small_number(std::string_view digits) {
  return digits.size() <= 4 ? parse_number<int>(digits).value_or(-1) : -1;
}

// Such as 9:05, 09:05:30.25 and 9:05 pm.
std::optional<double> take_time_of_day(std::string_view& text) {
  int hour = small_number(take_run(text, kDateDigits));
  const int minute = take_prefix(text, ":") ? small_number(take_run(text, kDateDigits)) : -1;
  double second = take_prefix(text, ":") ? small_number(take_run(text, kDateDigits)) : 0;
  if (take_prefix(text, ".") || take_prefix(text, ",")) {
    second += parse_number<double>("0." + std::string(take_run(text, kDateDigits))).value_or(0);
  }
  text = trim(text);
  const bool pm = take_prefix(text, "pm") || take_prefix(text, "p.m.");
  if (pm || take_prefix(text, "am") || take_prefix(text, "a.m.")) {
    hour = hour < 0 || hour > 12 ? -1 : hour % 12 + (pm ? 12 : 0);
  }
  if (hour < 0 || hour > 24 || minute < 0 || minute > 59 || second < 0 || second >= 61) return {};
  return (hour * 60 + minute) * 60 + second;
}

// Such as Z, +02:00, -0500 and GMT+1. It takes nothing from what is no zone.
std::optional<int> take_zone(std::string_view& text) {
  const auto take_name = [&text] {
    text = trim(text);
    return take_prefix(text, "z") || take_prefix(text, "utc") || take_prefix(text, "gmt");
  };
  const bool named = take_name();
  const std::string_view before = text;
  const int sign = take_prefix(text, "+") ? 1 : take_prefix(text, "-") ? -1 : 0;
  if (sign == 0) return named ? std::optional(0) : std::nullopt;
  const std::string_view digits = take_run(text, kDateDigits);
  const int hours = small_number(digits.substr(0, 2));
  int minutes = digits.size() > 2 ? small_number(digits.substr(2)) : 0;
  if (take_prefix(text, ":")) minutes = small_number(take_run(text, kDateDigits));
  if (hours < 0 || hours > 14 || minutes < 0 || minutes > 59 || digits.size() == 3) {
    text = before;
    return std::nullopt;
  }
  take_name();
  return sign * (hours * 60 + minutes) * 60;
}

/// From 1; 0 unless `word` is one of `names` or at least three of its first letters.
int position_of_name(std::string_view word, std::initializer_list<std::string_view> names) {
  const auto* found =
      std::ranges::find_if(names, [word](auto name) { return name.starts_with(word); });
  return word.size() < 3 || found == names.end() ? 0 : static_cast<int>(found - names.begin()) + 1;
}

bool is_filler(std::string_view word) {
  constexpr std::array<std::string_view, 7> kFillers{"t", "at", "of", "st", "nd", "rd", "th"};
  return std::ranges::count(kFillers, word) > 0 ||
         position_of_name(word, {"monday", "tuesday", "wednesday", "thursday", "friday", "saturday",
                                 "sunday"}) > 0;
}

std::optional<std::chrono::sys_days> parse_day(std::string_view text, DateOrder order) {
  const bool has_points = text.find('.') != std::string_view::npos;
  const bool has_dashes = text.find('-') != std::string_view::npos;
  std::vector<std::string_view> numbers;
  int month = 0;
  while (take_run(text, " -/.,_"), !text.empty()) {
    if (const std::string_view digits = take_run(text, kDateDigits); !digits.empty()) {
      numbers.push_back(digits);
    } else if (const std::string_view word = take_run(text, kDateLetters); !is_filler(word)) {
      if (month != 0) return std::nullopt;
      month =
          position_of_name(word, {"january", "february", "march", "april", "may", "june", "july",
                                  "august", "september", "october", "november", "december"});
      if (month == 0) return std::nullopt;
    }
  }
  if (numbers.size() != (month == 0 ? 3U : 2U)) return std::nullopt;
  const bool year_first = numbers[0].size() == 4;
  if (year_first) std::ranges::reverse(numbers);
  const std::string_view year = numbers.back();
  // In 26-03-01 the year could be at either end.
  if (year.size() != 4 && (year.size() != 2 || (has_dashes && month == 0))) return std::nullopt;
  if (month == 0) {
    if (!year_first && !has_points && order == DateOrder::MonthFirst) {
      std::swap(numbers[0], numbers[1]);
    }
    month = numbers[1].size() <= 2 ? small_number(numbers[1]) : 0;
  }
  const int full_year = small_number(year) + (year.size() == 2 ? 2000 : 0);
  const std::chrono::year_month_day date{std::chrono::year(full_year), std::chrono::month(month),
                                         std::chrono::day(small_number(numbers[0]))};
  if (numbers[0].size() > 2 || !date.ok() || full_year < 1970) return std::nullopt;
  return date;
}

}  // namespace

std::optional<Date> parse_date(std::string_view given, DateOrder order) {
  if (given.size() > kLongestDate) return std::nullopt;
  std::string text = to_lower(trim(given));
  // ISO 8601's basic form, 20260301T100000.
  if (text.size() >= 15 && text.find_first_not_of(kDateDigits) == 8 && text[8] == 't' &&
      text.find(':') > 15) {
    text.insert(13, ":").insert(11, ":").insert(6, "-").insert(4, "-");
  }
  Date date;
  if (const std::size_t colon = text.find(':'); colon != std::string::npos && colon > 0) {
    const std::size_t start = text.find_last_not_of(kDateDigits, colon - 1) + 1;
    std::string_view rest = std::string_view(text).substr(start);
    const std::optional<double> time = take_time_of_day(rest);
    if (!time) return std::nullopt;
    const std::optional<int> offset = take_zone(rest);
    date = {*time - offset.value_or(0), offset.has_value()};
    text = text.substr(0, start).append(" ").append(rest);
  }
  const std::optional<std::chrono::sys_days> day = parse_day(text, order);
  if (!day) return std::nullopt;
  date.seconds += static_cast<double>(day->time_since_epoch().count()) * 86400;
  return date;
}

}  // namespace railyard
