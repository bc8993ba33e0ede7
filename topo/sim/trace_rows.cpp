#include "topo/sim/trace_rows.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/table/values.h"

namespace railyard {
namespace {

constexpr std::string_view kTraceAdvice =
    "give CSV with the columns submit,duration,gpus, or the output of "
    "`sacct -aXP -S DATE -o JobID,Submit,Elapsed,Timelimit,NNodes,AllocTRES,NodeList`";

/// By TraceColumn. Where a file has several, the first of these counts.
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
    "nodes nnodes allocnodes nodesalloc nodenum numnodes nodecount numberofnodes reqnodes",
    "nodelist hostlist hosts"};

/// The columns in which sacct may print its delimiter or a line break.
constexpr std::string_view kFreeTextKeys =
    "jobname name submitline comment admincomment systemcomment constraints workdir extra stdin "
    "stdout stderr wckey container licenses";

/// What may follow the heading of a time, and its length in seconds.
constexpr std::pair<std::string_view, double> kUnitKeys[] = {
    {"s sec secs seconds inseconds utc hhmmss", 1},
    {"ms", 0.001},
    {"m min mins minutes inminutes", 60},
    {"h hr hrs hours inhours", 3600},
    {"d days indays", 86400}};

/// Bounds the search for where a row's free text ends.
constexpr std::size_t kMostCellsToAlign = 1000;

bool has_word(std::string_view words, std::string_view word) {
  return std::ranges::count(split(words, " "), word) > 0;
}

bool has_digit(std::string_view text) { return text.find_first_of("0123456789") != text.npos; }

TraceHeading find_heading(const Headings& headings, TraceColumn column) {
  const bool is_time = column >= TraceColumn::Submit && column <= TraceColumn::Limit;
  // Slurm counts a limit in minutes, in sacct's raw column and in slurmdbd's job table.
  const bool is_job_table = headings.find("idjob timesubmit timeeligible").has_value();
  for (const std::string_view wanted : split(kHeadingKeys[static_cast<int>(column)], " ")) {
    for (std::size_t i = 0; i < headings.keys.size(); ++i) {
      if (!headings.keys[i].starts_with(wanted)) continue;
      const std::string name = printable(to_lower(headings.names[i]));
      const std::string suffix = headings.keys[i].substr(wanted.size());
      const bool in_minutes = wanted == "timelimitraw" || (is_job_table && name == "timelimit");
      if (suffix.empty()) return {i, name, in_minutes ? 60.0 : 1.0};
      for (const auto& [keys, seconds] : kUnitKeys) {
        if (is_time && has_word(keys, suffix)) return {i, name, seconds};
      }
    }
  }
  return {};
}

TraceRow row_under(const Headings& headings) {
  TraceRow row{.delimiter = headings.delimiter};
  for (std::size_t column = 0; column < row.headings.size(); ++column) {
    row.headings[column] = find_heading(headings, static_cast<TraceColumn>(column));
  }
  return row;
}

/// Empty for headings that have all that a replay needs.
std::string fault_of(const TraceRow& row) {
  using enum TraceColumn;
  const bool has_count = row.has(Gpus) || (row.has(GpusPerNode) && row.has(Nodes));
  if (row.delimiter[0] == ' ' && row.has(Id) && !has_count) {
    return "sacct cuts its columns short without -P";
  }
  std::vector<std::string_view> missing;
  if (!row.has(Submit) && !row.has(Eligible)) missing.emplace_back("submit");
  if (!row.has(Duration) && !(row.has(Start) && row.has(End))) {
    missing.emplace_back("duration or Elapsed");
  }
  if (!has_count && !row.has(Tres)) missing.emplace_back("gpus or AllocTRES");
  if (missing.empty()) return "";
  return fmt::format("there is no column {}", fmt::join(missing, ", and no column "));
}

// Every line of headings has one of these words, which spares most rows the full comparison.
bool may_be_headings(std::string_view line) {
  if (starts_with_digit(line) || line.find("sacct ") != line.npos) return false;
  const std::string lower = to_lower(line.substr(0, 4096));
  const auto has = [&lower](const char* word) { return lower.find(word) != lower.npos; };
  return std::ranges::any_of(
      std::array{"subm", "elig", "arriv", "elapsed", "duration", "gpus", "jobid"}, has);
}

/// A comment or a spreadsheet's sum starts so. A spreadsheet's error such as #REF! is no comment.
bool starts_a_remark(std::string_view cell) {
  if (cell.starts_with('#')) return !has_word("#DIV/0! #N/A #NAME? #NUM! #REF! #VALUE!", cell);
  std::string word = to_lower(cell);
  std::erase_if(word, [](char c) { return c == ' ' || c == ':' || c == '*'; });
  return !starts_with_digit(cell) && has_word("total totals sum grandtotal average", word);
}

// Between blanks, a date and its time of day are two cells.
void join_times_to_dates(Cells& cells) {
  Cells joined;
  for (std::string& cell : cells) {
    if (!joined.empty() && cell.find(':') != cell.npos && joined.back().find(':') == cell.npos &&
        (parse_date(joined.back(), DateOrder::DayFirst) ||
         parse_date(joined.back(), DateOrder::MonthFirst))) {
      joined.back().append(" ").append(cell);
    } else {
      joined.push_back(std::move(cell));
    }
  }
  cells = std::move(joined);
}

class TraceRows {
  using enum TraceColumn;

 public:
  explicit TraceRows(std::string_view text) : table_(text) {}

  void for_each(const std::string& origin, const std::function<void(const TraceRow&)>& visit) {
    table_.for_each_line(origin, [&] {
      if (!take_headings() && table_.headings() && take_row()) visit(row_);
    });
    if (!table_.headings())
      throw InputError(fmt::format("{}:{}; {}", origin, fault_, kTraceAdvice));
  }

 private:
  using Positions = std::vector<std::size_t>;

  /// What a column's cells are like, as far as that tells them from free text.
  enum class Content : std::uint8_t { Unread, FreeText, Any, Number, NumberOrUnset, TresList };

  bool take_headings() {
    const std::string_view line = table_.line();
    if (!may_be_headings(line)) return false;
    std::size_t most = 0;
    std::string fault;
    const bool taken = table_.take_headings([&](const Headings& headings) -> std::size_t {
      const TraceRow row = row_under(headings);
      const std::size_t known = std::ranges::count_if(
          row.headings, [](const auto& each) { return each.position.has_value(); });
      std::string own_fault = fault_of(row);
      if (own_fault.empty()) return known;
      // Below the headings, blanks more likely part the words of a note or of a job's name.
      if (known > most && !(table_.headings() && headings.between_blanks())) {
        most = known;
        fault = std::move(own_fault);
      }
      return 0;
    });
    if (const auto& headings = table_.headings(); taken && headings) {
      use(*headings);
    } else if (most > most_known_ && !line.starts_with('#')) {
      if (headings) throw InputError(fmt::format("{}; {}", fault, kTraceAdvice));
      most_known_ = most;
      fault_ = fmt::format("{}: {}", table_.line_number(), fault);
    } else if (most_known_ == 1) {
      fault_ = fmt::format("{}: no header row, unless this is one with an unknown delimiter",
                           table_.line_number());
    }
    return taken;
  }

  void use(const Headings& headings) {
    row_ = row_under(headings);
    most_known_ = 2;
    contents_.clear();
    for (const std::string& key : headings.keys) {
      const bool is_free = !has_quoting(headings.delimiter) && !headings.between_blanks() &&
                           has_word(kFreeTextKeys, key);
      contents_.push_back(is_free ? Content::FreeText : Content::Unread);
    }
    const auto set = [this](std::initializer_list<TraceColumn> columns, Content content) {
      for (const TraceColumn column : columns) {
        if (const auto position = row_.heading(column).position) contents_[*position] = content;
      }
    };
    set({Start, End, Limit, Hosts}, Content::Any);
    set({Id, Submit, Duration, Gpus, GpusPerNode, Nodes}, Content::Number);
    set({Eligible}, Content::NumberOrUnset);
    set({Tres}, Content::TresList);
  }

  /// Returns false for a line that is no job's, such as a prompt, a comment, a note or a sum.
  bool take_row() {
    const std::string_view line = table_.line();
    // A comment's quote need not be closed.
    const bool has_odd_quote =
        has_quoting(row_.delimiter) && std::ranges::count(line, '"') % 2 != 0;
    if (line.starts_with('#') && has_odd_quote) return false;
    Cells& cells = row_.cells = table_.take_row();
    const std::size_t width = contents_.size();
    const bool has_free_text = std::ranges::count(contents_, Content::FreeText) > 0;
    if (has_free_text) take_free_text(cells);
    if (cells.size() > width && row_.delimiter[0] == ' ') join_times_to_dates(cells);
    while (cells.size() > width && cells.back().empty()) cells.pop_back();

    const auto first = std::ranges::find_if_not(cells, &std::string::empty);
    const bool is_whole = cells.size() == width;
    // Whatever a job is called, a column that Railyard does not read cannot make it a remark.
    if (is_whole && has_digit(row_[row_.has(Submit) ? Submit : Eligible])) {
      return contents_[first - cells.begin()] <= Content::FreeText || !starts_a_remark(*first);
    }
    if (first == cells.end() || starts_a_remark(*first) || is_chatter(line, cells, *first)) {
      return false;
    }
    if (is_whole) return true;
    // Free text in the last column goes on until the next row starts.
    if (contents_.back() == Content::FreeText && !starts_a_row(cells)) return false;
    const std::string cause =
        cells.size() < width ? "is the line cut short?"
        : has_quoting(row_.delimiter)
            ? "a value with a delimiter in it needs quotes"
            : fmt::format("export the jobs without the column that holds the delimiter '{}'",
                          printable(row_.delimiter));
    throw InputError(
        fmt::format("{} fields where the header has {}; {}", cells.size(), width, cause));
  }

  /// A prompt, a warning, a note or a row of units. A row that is cut short is none of these.
  bool is_chatter(std::string_view line, const Cells& cells, const std::string& first) const {
    if (starts_with_digit(first)) return false;
    const bool is_prompt = row_.delimiter[0] == ' ' ? line.find_first_of("$#") != line.npos
                                                    : first.find("sacct ") != first.npos;
    return is_prompt || line.starts_with("sacct:") ||
           (!has_digit(line) && !first.starts_with('#')) ||
           std::ranges::count_if(cells, std::not_fn(&std::string::empty)) == 1;
  }

  bool fits(std::size_t position, const std::string& cell) const {
    const Content content = contents_[position];
    if (content == Content::TresList) return cell.empty() || cell.find('=') != cell.npos;
    return content <= Content::Any || starts_with_digit(cell) ||
           (content == Content::NumberOrUnset && is_unset_value(cell));
  }

  bool starts_a_row(const Cells& cells) const {
    for (std::size_t i = 0; i < cells.size() && contents_[i] != Content::FreeText; ++i) {
      if (!fits(i, cells[i]) || (i == 0 && cells[i].find(' ') != std::string::npos)) return false;
    }
    return true;
  }

  /// The cell of each column, if every other column can hold what it should. Free text takes one
  /// or more cells, as few as will do, like a star in a file pattern.
  std::optional<Positions> align(const Cells& cells) const {
    Positions row(contents_.size());
    std::size_t column = 0;
    std::optional<std::pair<std::size_t, std::size_t>> after_text;
    for (std::size_t at = 0; at < cells.size();) {
      if (column < row.size() && fits(column, cells[at])) {
        if (contents_[column] == Content::FreeText) after_text = {column + 1, at + 1};
        row[column++] = at++;
      } else if (after_text && cells.size() <= kMostCellsToAlign) {
        column = after_text->first;
        at = ++after_text->second;
      } else {
        return std::nullopt;
      }
    }
    return column == row.size() ? std::optional(std::move(row)) : std::nullopt;
  }

  /// sacct quotes neither its delimiter nor a line break, as in the script of `sbatch --wrap`. This
  /// adds lines until the row aligns, but none that is a row itself. Failing that it does nothing.
  void take_free_text(Cells& cells) {
    std::optional<Positions> row = align(cells);
    if (!row && cells.size() > 1 && starts_a_row(cells)) {
      TableReader ahead = table_;
      Cells joined = cells;
      while (!row && joined.size() <= kMostCellsToAlign) {
        const Cells more = ahead.take_next_line();
        if (more.empty() || align(more)) return;
        // A row that has all its cells, but a bad one, must not swallow the next.
        const bool is_next = more.size() == cells.size() || (more.size() > 1 && starts_a_row(more));
        if (cells.size() == contents_.size() && is_next) return;
        joined.insert(joined.end(), more.begin() + 1, more.end());
        if (more.size() > 1) row = align(joined);
      }
      if (!row) return;
      table_ = std::move(ahead);
      cells = std::move(joined);
    }
    if (!row) return;
    for (std::size_t column = 0; column < row->size(); ++column)
      cells[column].swap(cells[(*row)[column]]);
    cells.resize(row->size());
  }

  TableReader table_;
  TraceRow row_;
  /// By position.
  std::vector<Content> contents_;
  /// Of the line that came nearest to being the headings. One known word can be any title's.
  std::size_t most_known_ = 1;
  std::string fault_ = " no header row";
};

}  // namespace

void for_each_trace_row(std::string_view text, const std::string& origin,
                        const std::function<void(const TraceRow&)>& visit) {
  TraceRows(text).for_each(origin, visit);
}

}  // namespace railyard
