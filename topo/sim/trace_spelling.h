// Reads a trace's numbers and dates. Where one could mean two things, as 3,600 and 01/02/2026 can,
// the file's other values decide, and where they cannot, the user must.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "topo/base/dates.h"
#include "topo/sim/trace_rows.h"

namespace railyard {

/// What the user has said.
struct SpellingOptions {
  std::optional<DateOrder> date_order;
  /// '.' or ','.
  std::optional<char> decimal;
};

/// Each reader throws InputError that names the heading and the value. The row must have the
/// column.
class TraceSpelling {
 public:
  /// `text` is the whole trace, and must outlive this. It is surveyed only if a value is in doubt.
  TraceSpelling(std::string_view text, SpellingOptions options) : text_(text), options_(options) {}

  double instant(const TraceRow& row, TraceColumn column);
  double span(const TraceRow& row, TraceColumn column);
  std::uint32_t count(const TraceRow& row, TraceColumn column);

  /// What the user should know of how the times so far were read, or nothing.
  std::string note() const;

 private:
  /// What the values that can be read in only one way have shown.
  struct Habits {
    bool day_first = false;
    bool month_first = false;
    bool decimal_point = false;
    bool decimal_comma = false;
    /// Every time of submission could be a spreadsheet's count of days.
    bool like_serials = true;
    /// And one has more decimals than a clock gives.
    bool fine_fractions = false;
  };

  const Habits& habits();
  std::optional<double> amount(const TraceRow& row, TraceColumn column, bool whole);

  std::string_view text_;
  SpellingOptions options_;
  std::optional<Habits> habits_;
};

}  // namespace railyard
