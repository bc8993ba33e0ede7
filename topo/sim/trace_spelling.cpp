#include "topo/sim/trace_spelling.h"

#include <fmt/core.h>

#include <cmath>
#include <map>

#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/sim/trace_values.h"

namespace railyard {
namespace {

/// A spreadsheet's numbers for the first days of 1970, 2010 and 2060.
constexpr double kSerialOfEpoch = 25569;
constexpr double kFirstLikelySerial = 40179;
constexpr double kLastLikelySerial = 58441;
/// As seconds since the epoch this is over 30,000 years away.
constexpr double kLeastMilliseconds = 1e12;

bool is_likely_serial(double number) {
  return number >= kFirstLikelySerial && number < kLastLikelySerial;
}

[[noreturn]] void refuse_cell(const TraceRow& row, TraceColumn column, std::string_view why) {
  throw InputError(fmt::format("{} is '{}'{}", row.header[column].value_or(TraceHeading{}).name,
                               printable(row[column].substr(0, 60)), why));
}

double unit_of(const TraceRow& row, TraceColumn column) {
  const std::optional<TraceHeading>& heading = row.header[column];
  return heading ? heading->unit : 1;
}

/// One column's numbers that have a point or a comma before three digits, or neither.
struct ColumnHabits {
  /// That of such a number that ends in 0.
  char separator_before_zero = 0;
  bool short_plain = false;
  bool long_plain = false;

  // With fixed decimals 600 would be 600.000, and without them 3.600 would be 3.6.
  bool groups_with(char separator) const {
    return separator_before_zero == separator && short_plain && !long_plain;
  }
};

}  // namespace

const TraceSpelling::Habits& TraceSpelling::habits() {
  if (habits_) return *habits_;
  Habits& seen = habits_.emplace(Habits{});
  std::map<TraceColumn, ColumnHabits> columns;
  const auto look = [&](std::string_view cell, TraceColumn column) {
    const std::optional<double> point = parse_amount(cell, '.');
    const std::optional<double> comma = parse_amount(cell, ',');
    seen.decimal_point |= point && !comma;
    seen.decimal_comma |= comma && !point;
    if (point && comma && point != comma && cell.ends_with('0')) {
      columns[column].separator_before_zero = cell[cell.size() - 4];
    } else if (point && point == comma) {
      (*point < 1000 ? columns[column].short_plain : columns[column].long_plain) = true;
    }
    if (column > TraceColumn::End || is_unset_value(cell)) return;
    seen.like_serials &= is_likely_serial(point.value_or(0)) || is_likely_serial(comma.value_or(0));
    const std::size_t separator = cell.find_last_of(".,");
    seen.fine_fractions |= separator != std::string_view::npos && cell.size() - separator > 4;
    const bool day_first = parse_date(cell, DateOrder::DayFirst).has_value();
    const bool month_first = parse_date(cell, DateOrder::MonthFirst).has_value();
    seen.day_first |= day_first && !month_first;
    seen.month_first |= month_first && !day_first;
  };
  try {
    for_each_trace_row(text_, "", [&](const TraceRow& row) {
      using enum TraceColumn;
      for (const TraceColumn column : {Submit, Eligible, Start, End, Duration, Limit})
        look(row[column], column);
    });
  } catch (const InputError&) {
    // The reading itself comes to that line and reports it.
  }
  if (seen.decimal_point || seen.decimal_comma) return seen;
  for (const auto& [column, own] : columns) {
    seen.decimal_point |= own.groups_with(',');
    seen.decimal_comma |= own.groups_with('.');
  }
  return seen;
}

std::optional<double> TraceSpelling::amount(const TraceRow& row, TraceColumn column, bool whole) {
  const std::string_view cell = row[column];
  if (options_.decimal) return parse_amount(cell, *options_.decimal);
  const std::optional<double> point = parse_amount(cell, '.');
  const std::optional<double> comma = parse_amount(cell, ',');
  if (!point || !comma || point == comma) return point ? point : comma;
  if (whole && std::min(*point, *comma) != std::floor(std::min(*point, *comma))) {
    return std::max(point, comma);
  }
  // Where commas are decimal, a spreadsheet parts its cells with semicolons or tabs.
  const bool has_point = cell.find('.') != std::string_view::npos;
  const char delimiter = row.header.delimiter;
  if (has_point && delimiter != ';' && delimiter != '\t') return point;
  const Habits& seen = habits();
  if (seen.decimal_point != seen.decimal_comma) return seen.decimal_point ? point : comma;
  if (has_point && delimiter == '\t') return point;
  refuse_cell(
      row, column,
      fmt::format(", which is {} with a decimal point and {} with a decimal comma, where the "
                  "other sign parts the thousands; give --decimal point or --decimal comma",
                  *point, *comma));
}

double TraceSpelling::instant(const TraceRow& row, TraceColumn column) {
  if (const std::optional<double> number = amount(row, column, false)) {
    const double unit = unit_of(row, column);
    if (unit == 1 && is_likely_serial(*number) && habits().like_serials &&
        habits().fine_fractions) {
      return std::round((*number - kSerialOfEpoch) * 86400);
    }
    return unit == 1 && *number >= kLeastMilliseconds ? *number / 1000 : *number * unit;
  }
  std::optional<Date> date =
      parse_date(row[column], options_.date_order.value_or(DateOrder::DayFirst));
  if (!options_.date_order) {
    const std::optional<Date> month_first = parse_date(row[column], DateOrder::MonthFirst);
    if (date != month_first && habits().day_first == habits().month_first) {
      refuse_cell(
          row, column,
          habits().day_first
              ? ", and the file has both dates with the day first and dates with the month first"
              : ", which could have the day or the month first; give --date-order day-first or "
                "month-first");
    }
    if (date != month_first && habits().month_first) date = month_first;
  }
  if (!date)
    refuse_cell(row, column,
                "; expected seconds, or a date and time such as 2026-03-01 10:00:00+01:00");
  return date->seconds;
}

double TraceSpelling::span(const TraceRow& row, TraceColumn column) {
  const std::optional<double> number = amount(row, column, false);
  const std::optional<double> seconds =
      number ? *number * unit_of(row, column) : parse_span(row[column]);
  if (!seconds || *seconds > 1e12) refuse_cell(row, column, "; expected seconds or [DD-]HH:MM:SS");
  return *seconds;
}

std::uint32_t TraceSpelling::count(const TraceRow& row, TraceColumn column) {
  const std::optional<double> number = amount(row, column, true);
  const std::optional<std::uint32_t> whole =
      parse_quantity(number ? fmt::format("{}", *number) : row[column]);
  if (!whole) refuse_cell(row, column, "; expected a whole number");
  return *whole;
}

std::string TraceSpelling::note() const {
  if (!habits_ || !habits_->like_serials) return "";
  return habits_->fine_fractions
             ? "the times are read as a spreadsheet's serial dates, which count days"
             : "the times are read as seconds; if they are a spreadsheet's serial dates, format "
               "them "
               "as dates and save the file again";
}

}  // namespace railyard
