#include "topo/sim/trace.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/model/map_queries.h"
#include "topo/sim/trace_rows.h"

namespace railyard {
namespace {

/// A spreadsheet's numbers for the first days of 1970, 2010 and 2060.
constexpr double kSerialOfEpoch = 25569;
constexpr double kFirstLikelySerial = 40179;
constexpr double kLastLikelySerial = 58441;
/// As seconds since the epoch this is over 30,000 years away.
constexpr double kLeastMilliseconds = 1e12;
constexpr double kLongestSpan = 1e12;
constexpr double kLargestCount = 1e9;
/// Slurm stores no limit as one of the two largest numbers of minutes in 32 bits.
constexpr double kLeastEndlessLimit = 60.0 * (UINT32_MAX - 1);

bool is_likely_serial(double number) {
  return number >= kFirstLikelySerial && number < kLastLikelySerial;
}

std::optional<std::uint32_t> as_count(double number) {
  if (number > kLargestCount || number != std::floor(number)) return std::nullopt;
  return static_cast<std::uint32_t>(number);
}

/// Takes sacct's K for 1,024.
std::optional<std::uint32_t> parse_count(std::string_view text) {
  const bool in_k = text.ends_with('K');
  const std::optional<double> value =
      parse_amount(text.substr(0, text.size() - (in_k ? 1 : 0)), '.');
  return value ? as_count(in_k ? std::round(*value * 1024) : *value) : std::nullopt;
}

[[noreturn]] void refuse_cell(const TraceRow& row, TraceColumn column, std::string_view why) {
  throw InputError(fmt::format("{} is '{}'{}", row.heading(column).name,
                               printable(row[column].substr(0, 60)), why));
}

/// The count of a TRES such as gres/gpu. Without one, the sum of its types, as of gres/gpu:a100.
std::uint32_t count_in_tres(const TraceRow& row, std::string_view wanted) {
  double typed = 0;
  for (const std::string_view item : split(row[TraceColumn::Tres], ",")) {
    const std::string_view name = item.substr(0, item.find('='));
    // slurmdbd's tables have a number for each name, which differs from site to site.
    const bool is_named = name != item && !starts_with_digit(name);
    if (is_named && name.substr(0, name.find(':')) != wanted) continue;
    const auto count = is_named ? parse_count(item.substr(name.size() + 1)) : std::nullopt;
    if (!count) refuse_cell(row, TraceColumn::Tres, ", not a TRES list such as cpu=8,gres/gpu=2");
    if (name == wanted) return *count;
    typed += *count;
  }
  return static_cast<std::uint32_t>(std::min(typed, kLargestCount));
}

/// Visits the rows before the first faulty line, which the reading itself comes to and reports.
void survey_rows(std::string_view text, const std::function<void(const TraceRow&)>& visit) try {
  for_each_trace_row(text, "", visit);
} catch (const InputError&) {
  return;
}

/// What a trace's values that can be read in only one way show of how it spells the others.
struct Spelling {
  /// That of the first date that allows only one.
  std::optional<DateOrder> date_order;
  bool decimal_point = false;
  bool decimal_comma = false;
  /// Every point in time could be a spreadsheet's count of days.
  bool like_serials = true;
  /// And one has more decimals than a clock gives.
  bool fine_fractions = false;
};

Spelling survey_spelling(std::string_view text) {
  using enum TraceColumn;
  struct Numbers {
    /// That of a number such as 3.600, which ends in 0.
    char separator_before_zero = 0;
    bool short_plain = false;
    bool long_plain = false;
  };
  Spelling seen;
  std::map<TraceColumn, Numbers> columns;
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
    if (column > End || is_unset_value(cell)) return;
    seen.like_serials &= is_likely_serial(point.value_or(0)) || is_likely_serial(comma.value_or(0));
    const std::size_t separator = cell.find_last_of(".,");
    seen.fine_fractions |= separator != std::string_view::npos && cell.size() - separator > 4;
    if (point || comma || seen.date_order) return;
    const bool day_first = parse_date(cell, DateOrder::DayFirst).has_value();
    if (day_first != parse_date(cell, DateOrder::MonthFirst).has_value()) {
      seen.date_order = day_first ? DateOrder::DayFirst : DateOrder::MonthFirst;
    }
  };
  survey_rows(text, [&](const TraceRow& row) {
    for (const TraceColumn column : {Submit, Eligible, Start, End, Duration, Limit}) {
      look(row[column], column);
    }
  });
  if (seen.decimal_point || seen.decimal_comma) return seen;
  for (const auto& [column, numbers] : columns) {
    // With fixed decimals 600 would be 600.000, and without them 3.600 would be 3.6.
    const bool has_thousands = numbers.short_plain && !numbers.long_plain;
    seen.decimal_point |= has_thousands && numbers.separator_before_zero == ',';
    seen.decimal_comma |= has_thousands && numbers.separator_before_zero == '.';
  }
  return seen;
}

/// Reads a row's numbers and dates. Throws InputError that names the heading and the value.
class TraceValues {
 public:
  TraceValues(std::string_view text, SpellingOptions options)
      : text_(text), options_(options), date_order_(options.date_order) {}

  double instant(const TraceRow& row, TraceColumn column) {
    const std::optional<double> number = amount(row, column, false);
    if (!number) return date(row, column).seconds;
    if (const double unit = row.heading(column).unit; unit != 1) return *number * unit;
    if (is_likely_serial(*number) && spelling().like_serials && spelling().fine_fractions) {
      return std::round((*number - kSerialOfEpoch) * 86400);
    }
    return *number >= kLeastMilliseconds ? *number / 1000 : *number;
  }

  double span(const TraceRow& row, TraceColumn column) {
    const std::optional<double> number = amount(row, column, false);
    const std::optional<double> seconds =
        number ? *number * row.heading(column).unit : parse_span(row[column]);
    if (!seconds || *seconds > kLongestSpan) {
      refuse_cell(row, column, "; expected seconds or [DD-]HH:MM:SS");
    }
    return *seconds;
  }

  std::uint32_t count(const TraceRow& row, TraceColumn column) {
    const std::optional<double> number = amount(row, column, true);
    const std::optional<std::uint32_t> whole =
        number ? as_count(*number) : parse_count(row[column]);
    if (!whole) refuse_cell(row, column, "; expected a whole number");
    return *whole;
  }

  /// What the user should know of how the times so far were read, or nothing.
  std::string note() const {
    if (!spelling_ || !spelling_->like_serials) return "";
    return spelling_->fine_fractions
               ? "the times are read as a spreadsheet's serial dates, which count days"
               : "the times are read as seconds; if they are a spreadsheet's serial dates, format "
                 "them as dates and save the file again";
  }

 private:
  /// The file is surveyed only once a value is in doubt.
  const Spelling& spelling() {
    if (!spelling_) spelling_ = survey_spelling(text_);
    return *spelling_;
  }

  Date date(const TraceRow& row, TraceColumn column) {
    const std::string_view cell = row[column];
    if (const std::optional<Date> date = parse_date(cell, date_order_)) return *date;
    const std::optional<Date> day_first = parse_date(cell, DateOrder::DayFirst);
    const std::optional<Date> month_first = parse_date(cell, DateOrder::MonthFirst);
    if (options_.date_order || (!day_first && !month_first)) {
      refuse_cell(row, column,
                  "; expected seconds, or a date and time such as 2026-03-01 10:00:00+01:00");
    }
    if (day_first && day_first == month_first) return *day_first;
    if (date_order_) {
      refuse_cell(
          row, column,
          ", and the file has both dates with the day first and dates with the month first");
    }
    date_order_ = spelling().date_order;
    if (date_order_) return date(row, column);
    refuse_cell(row, column,
                ", which could have the day or the month first; give --date-order day-first or "
                "month-first");
  }

  std::optional<double> amount(const TraceRow& row, TraceColumn column, bool whole) {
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
    if (has_point && row.delimiter != ";" && row.delimiter != "\t") return point;
    const Spelling& seen = spelling();
    if (seen.decimal_point != seen.decimal_comma) return seen.decimal_point ? point : comma;
    if (has_point && row.delimiter == "\t") return point;
    refuse_cell(
        row, column,
        fmt::format(", which is {} with a decimal point and {} with a decimal comma, where the "
                    "other sign parts the thousands; give --decimal point or --decimal comma",
                    *point, *comma));
  }

  std::string_view text_;
  SpellingOptions options_;
  /// The user's, or the file's once a date has needed it.
  std::optional<DateOrder> date_order_;
  std::optional<Spelling> spelling_;
};

class TraceBuilder {
  using enum TraceColumn;

 public:
  TraceBuilder(std::string_view text, SpellingOptions options)
      : text_(text), values_(text, options) {}

  void add(const TraceRow& row) {
    ++rows_;
    has_tres_ = row.has(Tres);
    std::string_view id = row[Id];
    if (is_step(id)) return;
    last_id_ = id;
    // pandas writes whole numbers so, once a column has a gap.
    if (id.ends_with(".0") && parse_count(id)) id.remove_suffix(2);
    const std::optional<double> seconds = duration(row);
    const std::uint32_t gpu_count = seconds ? gpus(row) : 0;
    if (gpu_count == 0) {
      ++(seconds ? trace_.without_gpus : trace_.never_ran);
      return;
    }
    const TraceColumn submit = !has_time(row, Eligible) && row.has(Submit) ? Submit : Eligible;
    TraceJob job{.id = id.empty() ? std::to_string(rows_) : printable(id.substr(0, kMaxNameLength)),
                 .submit = values_.instant(row, submit),
                 .duration = seconds.value_or(0),
                 .gpus = gpu_count,
                 .nodes = nodes(row),
                 .time_limit = time_limit(row),
                 .hosts = std::string(row[Hosts])};
    if (!id.empty()) {
      const auto [known, is_new] =
          positions_.try_emplace(fmt::format("{} {}", job.submit, id), trace_.jobs.size());
      if (!is_new) {
        ++repeated_;
        // The job may still have been running when the earlier export was made.
        TraceJob& earlier = trace_.jobs[known->second];
        if (job.duration > earlier.duration) earlier = std::move(job);
        return;
      }
    }
    trace_.jobs.push_back(std::move(job));
  }

  Trace finish(const std::string& origin) && {
    if (trace_.jobs.empty()) {
      throw InputError(fmt::format(
          "{}: no job ran on GPUs{}", origin,
          trace_.without_gpus > 0 && has_tres_ ? "; is gres/gpu in AccountingStorageTRES?" : ""));
    }
    std::ranges::stable_sort(trace_.jobs, {}, &TraceJob::submit);
    if (std::string note = values_.note(); !note.empty()) trace_.notes.push_back(std::move(note));
    if (repeated_ > 0) {
      trace_.notes.push_back(fmt::format(
          "left out {} with the id and time of submission of another", count_of(repeated_, "row")));
    }
    return std::move(trace_);
  }

 private:
  /// Slurm calls a step JOB.STEP, but other ids have a point too. So a step has one of Slurm's
  /// names for steps, or its job has a row.
  bool is_step(std::string_view id) {
    const std::size_t point = id.find('.');
    if (point == std::string_view::npos) return false;
    const std::string_view step = id.substr(point + 1);
    if (step == "batch" || step == "extern" || step == "interactive") return true;
    const std::string job(id.substr(0, point));
    if (!starts_with_digit(job)) return false;
    // Where ids are written as 61.0, step 0 is told from its job only by coming second.
    if (step == "0" && id == last_id_) last_id_ = job;
    if (job == last_id_) return true;
    if (all_ids_.empty()) {
      survey_rows(text_, [this](const TraceRow& row) { all_ids_.emplace(row[Id]); });
    }
    return all_ids_.contains(job);
  }

  /// Slurm stores what has not happened as 0, which no job that was submitted later can have.
  bool has_time(const TraceRow& row, TraceColumn column) {
    const std::string_view cell = row[column];
    if (is_unset_value(cell)) return false;
    const bool is_zero = cell[0] == '0' && parse_amount(cell, '.') == 0.0;
    return !is_zero || is_unset_value(row[Submit]) || values_.instant(row, Submit) == 0;
  }

  /// Empty for a job that never ran, or whose end is not known.
  std::optional<double> duration(const TraceRow& row) {
    if (row.has(Start) && !has_time(row, Start)) return std::nullopt;
    if (row.has(Tres) && !row.has(Gpus) && row[Tres].empty()) return std::nullopt;
    if (row.has(Duration)) return values_.span(row, Duration);
    if (!has_time(row, End)) return std::nullopt;
    // Local times run backward when summer time ends.
    return std::max(0.0, values_.instant(row, End) - values_.instant(row, Start));
  }

  std::uint32_t gpus(const TraceRow& row) {
    if (row.has(Gpus)) return values_.count(row, Gpus);
    if (row.has(Tres)) return count_in_tres(row, "gres/gpu");
    const std::uint64_t each = values_.count(row, GpusPerNode);
    return std::min<std::uint64_t>(each * values_.count(row, Nodes), INT32_MAX);
  }

  std::optional<std::uint32_t> nodes(const TraceRow& row) {
    std::uint32_t count = 0;
    if (!is_unset_value(row[Nodes])) {
      count = values_.count(row, Nodes);
    } else if (row[Tres].find("node=") != std::string_view::npos) {
      count = count_in_tres(row, "node");
    }
    return count > 0 ? std::optional(count) : std::nullopt;
  }

  std::optional<Seconds> time_limit(const TraceRow& row) {
    const std::string word = to_lower(row[Limit]);
    if (is_unset_value(word) || word == "partition_limit" || word == "invalid") return std::nullopt;
    if (word == "unlimited" || word == "infinite") return kForever;
    const double seconds = values_.span(row, Limit);
    const bool ends = seconds > 0 && seconds < kLeastEndlessLimit;
    return ends ? static_cast<Seconds>(std::ceil(seconds)) : kForever;
  }

  std::string_view text_;
  TraceValues values_;
  Trace trace_;
  /// In the trace's jobs, by time of submission and id.
  std::unordered_map<std::string, std::size_t> positions_;
  /// sacct prints a job's steps right below it, so all ids are gathered only for other files.
  std::string last_id_;
  std::unordered_set<std::string> all_ids_;
  std::size_t rows_ = 0;
  std::size_t repeated_ = 0;
  bool has_tres_ = false;
};

}  // namespace

Trace parse_trace(std::string_view text, const std::string& origin, SpellingOptions options) {
  TraceBuilder builder(text, options);
  for_each_trace_row(text, origin, [&builder](const TraceRow& row) { builder.add(row); });
  return std::move(builder).finish(origin);
}

}  // namespace railyard
