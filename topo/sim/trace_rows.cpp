#include "topo/sim/trace_rows.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "topo/base/cells.h"
#include "topo/base/dates.h"
#include "topo/base/lines.h"
#include "topo/model/ids.h"
#include "topo/sim/trace_values.h"

namespace railyard {
namespace {

using Cells = std::vector<std::string>;

constexpr std::string_view kTraceAdvice =
    "give CSV with the columns submit,duration,gpus, or the output of "
    "`sacct -aXP -S DATE -o JobID,Submit,Elapsed,Timelimit,NNodes,AllocTRES,NodeList`";

/// By TraceColumn, as heading_key gives them. Where a file has several, the first of these counts.
constexpr std::string_view kHeadingKeys[] = {
    "jobid jobidraw id job idjob jobnumber",
    "submit submittime submitted submittedat submission submissiontime timesubmit arrivaltime",
    "eligible eligibletime timeeligible",
    "start starttime started startedat timestart",
    "end endtime ended endedat timeend finish finishtime finished",
    "duration elapsedraw elapsed elapsedtime runtime runningtime",
    "timelimit timelimitraw limit walltimelimit walltime requestedtime reqtime maxtime",
    "gpus gpu gpunum numgpus numgpu ngpus gpucount totalgpus allocgpus numberofgpus",
    "gpuspernode",
    "alloctres reqtres tresalloc",
    "nodes nnodes allocnodes nodenum numnodes nodecount numberofnodes reqnodes",
    "nodelist hostlist hosts"};

constexpr std::string_view kFreeTextKeys =
    "jobname name submitline comment admincomment systemcomment constraints workdir extra stdin "
    "stdout stderr wckey container licenses";

struct TimeUnit {
  std::string_view words;
  double seconds;
};

constexpr TimeUnit kTimeUnits[] = {{"s sec secs seconds inseconds", 1},
                                   {"ms", 0.001},
                                   {"m min mins minutes inminutes", 60},
                                   {"h hr hrs hours inhours", 3600},
                                   {"d days indays", 86400},
                                   {"utc hhmmss", 1}};

bool has_word(std::string_view words, std::string_view word) {
  return std::ranges::count(split(words, " "), word) > 0;
}

/// Empty unless `key` is `wanted`, for a time maybe with a unit after it.
std::optional<double> unit_in(std::string_view key, std::string_view wanted, TraceColumn column) {
  if (!key.starts_with(wanted)) return std::nullopt;
  if (key == wanted) return key == "timelimitraw" ? 60 : 1;
  if (column < TraceColumn::Submit || column > TraceColumn::Limit) return std::nullopt;
  for (const TimeUnit& unit : kTimeUnits) {
    if (has_word(unit.words, key.substr(wanted.size()))) return unit.seconds;
  }
  return std::nullopt;
}

TraceHeader header_of(const Cells& names, char delimiter) {
  TraceHeader header{.delimiter = delimiter, .width = names.size()};
  Cells keys(names.size());
  std::ranges::transform(names, keys.begin(), heading_key);
  for (std::size_t column = 0; column < header.columns.size(); ++column) {
    for (const std::string_view wanted : split(kHeadingKeys[column], " ")) {
      for (std::size_t i = 0; i < keys.size() && !header.columns[column]; ++i) {
        const auto unit = unit_in(keys[i], wanted, static_cast<TraceColumn>(column));
        if (unit) header.columns[column] = {i, printable(to_lower(names[i])), *unit};
      }
    }
  }
  for (std::size_t i = 0; i < keys.size() && delimiter == '|'; ++i) {
    if (has_word(kFreeTextKeys, keys[i])) header.free_text.push_back(i);
  }
  return header;
}

std::size_t known_columns(const TraceHeader& header) {
  return std::ranges::count_if(header.columns,
                               [](const auto& column) { return column.has_value(); });
}

/// The reading of the first row that finds most columns. `rest` becomes what follows that row.
TraceHeader best_header(std::string_view text, std::string_view delimiters,
                        std::string_view& rest) {
  TraceHeader best;
  for (const char delimiter : delimiters) {
    std::string_view after = text;
    try {
      TraceHeader header = header_of(take_cells(after, delimiter), delimiter);
      if (known_columns(header) <= known_columns(best)) continue;
      best = std::move(header);
      rest = after;
    } catch (const InputError&) {
      // With this delimiter a quote stays open, so it is not the file's.
    }
  }
  return best;
}

/// Empty for a header that has all that a replay needs.
std::string fault_of(const TraceHeader& header) {
  using enum TraceColumn;
  std::vector<std::string_view> missing;
  if (!header[Submit] && !header[Eligible]) missing.emplace_back("submit");
  if (!header[Duration] && !(header[Start] && header[End]))
    missing.emplace_back("duration or Elapsed");
  const bool has_count = header[Gpus] || (header[GpusPerNode] && header[Nodes]);
  if (!has_count && !header[Tres]) missing.emplace_back("gpus or AllocTRES");
  if (header.delimiter == ' ' && header[Id] && !has_count) {
    return fmt::format("sacct cuts its columns short without -P; {}", kTraceAdvice);
  }
  if (missing.empty()) return "";
  return fmt::format("there is no column {}; {}", fmt::join(missing, ", and no column "),
                     kTraceAdvice);
}

/// A row whose first cell holds a spreadsheet's error is not one.
bool is_comment(std::string_view line) {
  constexpr std::string_view kErrors[] = {"#DIV/0!", "#N/A", "#NAME?", "#NUM!", "#REF!", "#VALUE!"};
  const auto leads = [line](std::string_view error) { return line.starts_with(error); };
  return line.starts_with('#') && std::ranges::none_of(kErrors, leads);
}

bool starts_with_a_digit(std::string_view text) {
  return !text.empty() && text[0] >= '0' && text[0] <= '9';
}

/// A prompt, a warning or the like. A row that is cut short within its first cell is not.
bool is_chatter(std::string_view line, const TraceHeader& header) {
  if (line.starts_with("sacct:") || is_table_rule(line)) return true;
  if (starts_with_a_digit(line) || (line.front() == '"' && std::ranges::count(line, '"') % 2 == 1))
    return false;
  return line.find("sacct ") < line.find(header.delimiter) ||
         line.find(header.delimiter) == std::string_view::npos ||
         (header.delimiter == ' ' && line.find_first_of("$#") != std::string_view::npos);
}

/// A spreadsheet's sum, or a note below the table that it has padded with empty cells.
bool is_footer(const Cells& cells) {
  const auto first = std::ranges::find_if_not(cells, &std::string::empty);
  if (first == cells.end()) return true;
  if (starts_with_a_digit(*first) || first->size() > 200) return false;
  return has_word("total totals sum grandtotal average", heading_key(*first)) ||
         (first->find(' ') != std::string::npos &&
          std::all_of(first + 1, cells.end(), std::mem_fn(&std::string::empty)));
}

bool could_stand_under(const TraceHeader& header, std::size_t position, const std::string& cell) {
  using enum TraceColumn;
  const auto is = [&](TraceColumn column) {
    return header[column] && header[column]->position == position;
  };
  if (is(Tres)) return gpus_in_tres(cell).has_value();
  const bool numeric =
      std::ranges::any_of(std::array{Id, Submit, Eligible, Duration, Gpus, Nodes}, is);
  return !numeric || starts_with_a_digit(cell) || (is(Eligible) && is_unset_value(cell));
}

// sacct does not quote a bar in free text. This finds a way to share the surplus cells among the
// free-text columns after which every other column holds what it should.
class BarSplitter {
 public:
  BarSplitter(const TraceHeader& header, const Cells& cells) : header_(header), cells_(cells) {}

  /// Appends the row from `position` on, when `skipped` of the surplus cells lie before that.
  bool fit(std::size_t position, std::size_t skipped, Cells& row) {
    const std::size_t surplus = cells_.size() - header_.width;
    for (; position < header_.width && !is_free_text(position); ++position) {
      row.push_back(cells_[position + skipped]);
      if (!could_stand_under(header_, position, row.back())) return false;
    }
    if (position == header_.width) return skipped == surplus;
    for (; skipped <= surplus && tried_.emplace(position, skipped).second; ++skipped) {
      row.resize(position);
      row.emplace_back();
      if (fit(position + 1, skipped, row)) return true;
    }
    return false;
  }

 private:
  bool is_free_text(std::size_t position) const {
    return std::ranges::binary_search(header_.free_text, position);
  }

  const TraceHeader& header_;
  const Cells& cells_;
  std::set<std::pair<std::size_t, std::size_t>> tried_;
};

// Nor does it quote a line break, as in the script of `sbatch --wrap`.
void join_broken_lines(const TraceHeader& header, Cells& cells, std::string_view& text) {
  while (cells.size() < header.width && !text.empty() &&
         std::ranges::binary_search(header.free_text, cells.size() - 1)) {
    std::string_view after = text;
    const Cells more = take_cells(after, '|');
    if (cells.size() + more.size() - 1 > header.width) return;
    cells.insert(cells.end(), more.begin() + 1, more.end());
    text = after;
  }
}

// Between blanks, a date and its time of day are two cells.
void join_times_to_dates(Cells& cells) {
  Cells joined;
  for (std::string& cell : cells) {
    const bool follows_date = !joined.empty() && joined.back().find(':') == std::string::npos &&
                              (parse_date(joined.back(), DateOrder::DayFirst) ||
                               parse_date(joined.back(), DateOrder::MonthFirst));
    if (follows_date && cell.find(':') != std::string::npos) {
      joined.back().append(" ").append(cell);
    } else {
      joined.push_back(std::move(cell));
    }
  }
  cells = std::move(joined);
}

void fit_to_header(const TraceHeader& header, Cells& cells) {
  constexpr std::size_t kWidestToSplit = 1000;
  if (cells.size() > header.width && header.delimiter == ' ') join_times_to_dates(cells);
  if (cells.size() > header.width && cells.size() <= kWidestToSplit && !header.free_text.empty()) {
    if (Cells row; BarSplitter(header, cells).fit(0, 0, row)) cells = std::move(row);
  }
  while (cells.size() > header.width && cells.back().empty()) cells.pop_back();
  if (cells.size() == header.width) return;
  const char* cause = cells.size() < header.width ? "is the line cut short?"
                      : header.delimiter == '|'
                          ? "export the jobs without the column that holds a '|'"
                          : "a value with a delimiter in it needs quotes";
  throw InputError(
      fmt::format("{} fields where the header has {}; {}", cells.size(), header.width, cause));
}

class RowFinder {
 public:
  RowFinder(std::string_view text, const std::function<void(const TraceRow&)>& visit)
      : text_(text), visit_(visit) {}

  void run(const std::string& origin) {
    while (!text_.empty()) {
      const char* start = text_.data();
      try {
        read_next();
      } catch (const InputError& error) {
        throw InputError(fmt::format("{}:{}: {}", origin, number_, error.what()));
      }
      number_ += std::count(start, text_.data(), '\n');
    }
    if (header_) return;
    throw InputError(nearest_known_ == 0
                         ? fmt::format("{}: no header row; {}", origin, kTraceAdvice)
                         : fmt::format("{}:{}", origin, nearest_fault_));
  }

 private:
  void read_next() {
    std::string_view whole = text_;
    const std::string_view line = trim(take_line(text_));
    check_line_length(line);
    if (line.empty() || take_header(whole, line) || is_comment(line)) return;
    if (!header_ || is_chatter(line, *header_)) return;
    TraceRow row{*header_, take_cells(whole, header_->delimiter)};
    text_ = whole;
    if (is_footer(row.cells)) return;
    join_broken_lines(*header_, row.cells, text_);
    fit_to_header(*header_, row.cells);
    visit_(row);
  }

  // Every header has one of these words, which spares most rows the comparison with all headings.
  static bool may_be_header(std::string_view line) {
    if (starts_with_a_digit(line) || line.find("sacct ") != std::string_view::npos) return false;
    const std::string lower = to_lower(line.substr(0, 4096));
    const auto has = [&lower](const char* word) { return lower.find(word) != std::string::npos; };
    return std::ranges::any_of(
        std::array{"subm", "elig", "arriv", "elapsed", "duration", "gpus", "jobid"}, has);
  }

  bool take_header(std::string_view whole, std::string_view line) {
    if (!may_be_header(line)) return false;
    std::string_view rest;
    TraceHeader found = best_header(whole, kCellDelimiters, rest);
    const std::string fault = fault_of(found);
    const std::size_t known = known_columns(found);
    if (fault.empty()) {
      header_ = std::move(found);
      text_ = rest;
      return true;
    }
    if (known < 2 || is_comment(line)) return false;
    // Words of a title or of a job's name can look like headings, unless the table is parted so.
    if (header_ && found.delimiter != ' ' && known > 2) throw InputError(fault);
    if (known > nearest_known_) nearest_fault_ = fmt::format("{}: {}", number_, fault);
    nearest_known_ = std::max(nearest_known_, known);
    return false;
  }

  std::string_view text_;
  const std::function<void(const TraceRow&)>& visit_;
  std::size_t number_ = 1;
  std::optional<TraceHeader> header_;
  /// Of the line that came nearest to being a header.
  std::size_t nearest_known_ = 0;
  std::string nearest_fault_;
};

}  // namespace

void for_each_trace_row(std::string_view text, const std::string& origin,
                        const std::function<void(const TraceRow&)>& visit) {
  RowFinder(text, visit).run(origin);
}

}  // namespace railyard
