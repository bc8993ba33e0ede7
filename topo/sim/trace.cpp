#include "topo/sim/trace.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <optional>

#include "topo/base/error.h"
#include "topo/base/lines.h"
#include "topo/base/strings.h"
#include "topo/sim/trace_values.h"

namespace railyard {
namespace {

constexpr std::string_view kTraceAdvice =
    "give CSV with the columns submit,duration,gpus, or the output of "
    "`sacct -aXP -S DATE -o JobID,Submit,Elapsed,Timelimit,NNodes,AllocTRES`";

using Column = std::optional<std::size_t>;

struct TraceHeader {
  char delimiter = ',';
  /// In lower case.
  std::vector<std::string> names;
  Column id, submit, eligible, duration, start, end, gpus, tres, nodes, limit, limit_minutes, text;

  /// The first of `wanted` that is there.
  Column find(std::initializer_list<std::string_view> wanted) const {
    for (const std::string_view name : wanted) {
      const auto found = std::find(names.begin(), names.end(), name);
      if (found != names.end()) return found - names.begin();
    }
    return std::nullopt;
  }
};

/// Empty unless the line names a column that only a trace has.
std::optional<TraceHeader> read_trace_header(std::string_view line) {
  if (line.find("sacct ") != std::string_view::npos) return std::nullopt;
  TraceHeader header{.delimiter = ' '};
  for (const char delimiter : {',', '\t', ';', '|'}) {
    if (line.find(delimiter) != std::string_view::npos) header.delimiter = delimiter;
  }
  header.names = split_cells(to_lower(line), header.delimiter);
  header.id = header.find({"jobid", "jobidraw", "job_id", "id"});
  header.submit = header.find({"submit"});
  header.eligible = header.find({"eligible"});
  header.duration = header.find({"duration", "elapsedraw", "elapsed"});
  header.start = header.find({"start"});
  header.end = header.find({"end"});
  header.gpus = header.find({"gpus"});
  header.tres = header.find({"alloctres", "reqtres"});
  header.nodes = header.find({"nodes", "nnodes", "allocnodes"});
  header.limit = header.find({"time_limit", "timelimit"});
  header.limit_minutes = header.find({"timelimitraw"});
  header.text = header.find({"jobname", "submitline", "comment", "constraints"});
  const int known =
      !!header.id + !!header.submit + !!header.duration + !!header.gpus + !!header.tres;
  if (known < 2) return std::nullopt;
  return header;
}

void check_trace_header(const TraceHeader& header) {
  const auto refuse = [](std::string_view what) {
    throw InputError(fmt::format("{}; {}", what, kTraceAdvice));
  };
  if (header.delimiter == ' ' && !header.gpus) refuse("sacct cuts its columns short without -P");
  if (!header.submit && !header.eligible) refuse("there is no column submit");
  if (!header.duration && !(header.start && header.end)) {
    refuse("there is no column duration or Elapsed");
  }
  if (!header.gpus && !header.tres) refuse("there is no column gpus or AllocTRES");
}

class TraceRow {
 public:
  TraceRow(const TraceHeader& header, std::vector<std::string> cells)
      : header_(header), cells_(std::move(cells)) {
    // sacct does not quote a '|' in a job's name.
    if (header.delimiter == '|' && header.text && cells_.size() > header.names.size()) {
      const auto first = cells_.begin() + *header.text;
      cells_.erase(first, first + (cells_.size() - header.names.size()));
    }
    while (cells_.size() > header.names.size() && cells_.back().empty()) cells_.pop_back();
    if (cells_.size() != header.names.size()) {
      throw InputError(fmt::format("{} fields where the header has {}; is the line cut short?",
                                   cells_.size(), header.names.size()));
    }
  }

  void add_to(Trace& trace, std::size_t number) const {
    const std::string_view id = cell(header_.id);
    if (header_.tres && id.find('.') != std::string_view::npos) return;
    const std::optional<double> seconds = duration();
    if (!seconds) {
      ++trace.never_ran;
      return;
    }
    const std::uint32_t gpus = header_.gpus ? value(header_.gpus, parse_quantity, "a whole number")
                                            : value(header_.tres, gpus_in_tres, "a TRES list");
    if (gpus == 0) {
      ++trace.without_gpus;
      return;
    }
    const Column submit =
        is_unset(header_.eligible) && header_.submit ? header_.submit : header_.eligible;
    trace.jobs.push_back({id.empty() ? std::to_string(number) : printable(id),
                          value(submit, parse_instant, "seconds or a date and time"), *seconds,
                          gpus, nodes(), time_limit()});
  }

 private:
  std::string_view cell(Column column) const {
    return column ? std::string_view(cells_[*column]) : std::string_view();
  }

  bool is_unset(Column column) const {
    return cell(column).empty() || cell(column) == "Unknown" || cell(column) == "None";
  }

  template <typename Value>
  Value value(Column column, std::optional<Value> (*parse)(std::string_view),
              std::string_view expected) const {
    if (const std::optional<Value> parsed = parse(cell(column))) return *parsed;
    throw InputError(fmt::format("{} is '{}'; expected {}", header_.names[column.value_or(0)],
                                 printable(cell(column).substr(0, 60)), expected));
  }

  /// Empty for a job that never ran, or whose end is not known.
  std::optional<double> duration() const {
    if (header_.start && is_unset(header_.start)) return std::nullopt;
    if (header_.tres && !header_.gpus && cell(header_.tres).empty()) return std::nullopt;
    if (header_.duration) return value(header_.duration, parse_span, "seconds or [DD-]HH:MM:SS");
    if (is_unset(header_.end)) return std::nullopt;
    // Local times run backward when summer time ends.
    return std::max(0.0, value(header_.end, parse_instant, "a date and time") -
                             value(header_.start, parse_instant, "a date and time"));
  }

  std::optional<std::uint32_t> nodes() const {
    const std::uint32_t count = is_unset(header_.nodes)
                                    ? nodes_in_tres(cell(header_.tres)).value_or(0)
                                    : value(header_.nodes, parse_quantity, "a whole number");
    return count > 0 ? std::optional(count) : std::nullopt;
  }

  std::optional<Seconds> time_limit() const {
    const Column column = header_.limit ? header_.limit : header_.limit_minutes;
    const std::string word = to_lower(cell(column));
    if (is_unset(column) || word == "partition_limit" || word == "invalid") return std::nullopt;
    if (word == "unlimited") return kForever;
    const double seconds =
        value(column, parse_span, "seconds or [DD-]HH:MM:SS") * (header_.limit ? 1 : 60);
    return seconds > 0 ? static_cast<Seconds>(std::ceil(seconds)) : kForever;
  }

  const TraceHeader& header_;
  std::vector<std::string> cells_;
};

/// A row whose first cell holds a spreadsheet's error is not one.
bool is_comment(std::string_view line) {
  constexpr std::string_view kErrors[] = {"#DIV/0!", "#N/A", "#NAME?", "#NUM!", "#REF!", "#VALUE!"};
  const auto leads = [line](std::string_view error) { return line.starts_with(error); };
  return line.starts_with('#') && std::ranges::none_of(kErrors, leads);
}

/// A prompt, a warning or the like. A row that is cut short within its first cell is not.
bool is_chatter(std::string_view line, const TraceHeader& header) {
  if (line.starts_with("sacct:")) return true;
  if (line.find_first_not_of(",;\t ") == std::string_view::npos) return true;
  if (line.front() >= '0' && line.front() <= '9') return false;
  return line.find("sacct ") < line.find(header.delimiter) ||
         line.find(header.delimiter) == std::string_view::npos ||
         (header.delimiter == ' ' && line.find_first_of("$#") != std::string_view::npos);
}

}  // namespace

Trace parse_trace(std::string_view text, const std::string& origin) {
  Trace trace;
  std::optional<TraceHeader> header;
  std::size_t rows = 0;
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::string_view whole = take_line(text);
    const std::string_view line = trim(whole);
    if (line.empty() || is_comment(line)) continue;
    try {
      const bool may_be_header = line.front() < '0' || line.front() > '9';
      if (auto found = may_be_header ? read_trace_header(line) : std::nullopt) {
        check_trace_header(*found);
        header = std::move(found);
      } else if (header && !is_chatter(line, *header)) {
        // Tabs at the end of a line stand for empty cells.
        const std::string_view row =
            header->delimiter == '\t' ? whole.substr(line.data() - whole.data()) : line;
        TraceRow(*header, split_cells(row, header->delimiter)).add_to(trace, ++rows);
      }
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}:{}: {}", origin, number, error.what()));
    }
  }
  if (!header) throw InputError(fmt::format("{}: no header row; {}", origin, kTraceAdvice));
  if (trace.jobs.empty()) {
    throw InputError(fmt::format(
        "{}: no job ran on GPUs{}", origin,
        trace.without_gpus > 0 && header->tres ? "; is gres/gpu in AccountingStorageTRES?" : ""));
  }
  std::stable_sort(trace.jobs.begin(), trace.jobs.end(),
                   [](const TraceJob& a, const TraceJob& b) { return a.submit < b.submit; });
  return trace;
}

}  // namespace railyard
