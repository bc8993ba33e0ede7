#include "topo/table/reader.h"

#include <csv.h>
#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <memory>
#include <new>
#include <utility>

#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

/// Between columns that are this far apart, a cell may hold single spaces.
constexpr std::string_view kWideGap = "  ";

bool is_letter_or_digit(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0; }

Cells split_unquoted(std::string_view line, std::string_view delimiter) {
  Cells cells;
  cells.reserve(std::ranges::count(line, delimiter[0]) + 1);
  for (std::size_t start = 0, end = 0; end != line.npos; start = end + delimiter.size()) {
    end = line.find(delimiter, start);
    cells.emplace_back(trim(line.substr(start, end - start)));
  }
  if (delimiter[0] == ' ') std::erase(cells, "");
  return cells;
}

Cells take_csv_row(std::string_view& text, char delimiter) {
  struct Row {
    Cells cells;
    bool ended = false;
  } row;
  const auto on_cell = [](void* cell, std::size_t size, void* to) {
    static_cast<Row*>(to)->cells.emplace_back(trim({static_cast<char*>(cell), size}));
  };
  const auto on_end = [](int, void* to) { static_cast<Row*>(to)->ended = true; };
  csv_parser parser{};
  csv_init(&parser, CSV_REPALL_NL);
  const std::unique_ptr<csv_parser, void (*)(csv_parser*)> owner(&parser, csv_free);
  csv_set_delim(&parser, delimiter);
  for (std::size_t size = 0; !row.ended;) {
    if (size > 0 && (text.empty() || size > kMaxLineBytes)) {
      throw InputError("a quote is not closed");
    }
    std::string line = std::string(take_line(text)) + '\n';
    if (delimiter == ' ') std::ranges::replace(line, '\t', ' ');
    size += line.size();
    if (csv_parse(&parser, line.data(), line.size(), on_cell, on_end, &row) < line.size()) {
      throw std::bad_alloc();
    }
  }
  if (delimiter == ' ') std::erase(row.cells, "");
  return std::move(row.cells);
}

/// A program that quotes its cells between bars quotes the first too. sacct quotes nothing, but may
/// print a job's name that starts with a quote, and then no bar follows the closing one.
bool starts_with_quoted_cell(std::string_view text) {
  if (!text.starts_with('"')) return false;
  text = text.substr(0, kMaxLineBytes);
  std::size_t end = text.find('"', 1);
  while (end != text.npos && text.substr(end).starts_with("\"\"")) end = text.find('"', end + 2);
  return end != text.npos && trim(text.substr(end + 1)).starts_with('|');
}

/// Removes the first row from `text`.
Cells take_cells(std::string_view& text, std::string_view delimiter) {
  const std::string_view line = text.substr(0, text.find('\n'));
  const bool quoted = has_quoting(delimiter) ? line.find('"') != line.npos
                                             : delimiter == "|" && starts_with_quoted_cell(text);
  if (quoted || delimiter == " ") return take_csv_row(text, delimiter[0]);
  return split_unquoted(take_line(text), delimiter);
}

/// What follows the line's first word, as the "|#" of `sacct --delimiter='|#'` does.
std::string_view own_delimiter(std::string_view line) {
  const auto* start = std::ranges::find_if_not(line, is_letter_or_digit);
  const std::string_view run = trim({start, std::find_if(start, line.end(), is_letter_or_digit)});
  return run.find_first_of("\"' \t") == run.npos ? run : "";
}

}  // namespace

bool has_quoting(std::string_view delimiter) {
  return delimiter.size() == 1 && delimiter.find_first_of(",;\t ") == 0;
}

std::optional<std::size_t> Headings::find(std::string_view wanted) const {
  for (const std::string_view key : split(wanted, " ")) {
    const auto found = std::ranges::find(keys, key);
    if (found != keys.end()) return found - keys.begin();
  }
  return std::nullopt;
}

void TableReader::for_each_line(std::string_view origin, const std::function<void()>& read) {
  while (!rest_.empty()) {
    const char* start = rest_.data();
    line_ = take_line(rest_);
    try {
      if (line_.size() > kMaxLineBytes) {
        throw InputError(fmt::format("the line is over the limit of {} bytes", kMaxLineBytes));
      }
      const bool is_frame = line_.find_first_not_of("-=|:+,; \t") == line_.npos;
      if (!is_frame && !line().starts_with("```")) read();
    } catch (const InputError& error) {
      const char* hint = is_utf8(line_) ? "" : "; the line is not UTF-8, so save the file as UTF-8";
      throw InputError(fmt::format("{}:{}: {}{}", origin, number_, error.what(), hint));
    }
    number_ += std::count(start, rest_.data(), '\n');
  }
}

std::string_view TableReader::line() const { return trim(line_); }

std::string_view TableReader::take_host() {
  std::string_view host;
  // The messages of pdsh and clush themselves name the host second.
  do {
    host = line().substr(0, line().find_first_of(": \t,;|\"["));
    if (!line().substr(host.size()).starts_with(':')) return {};
    line_ = {host.end() + 1, line_.end()};
  } while (host == "clush" || host.starts_with("pdsh@"));
  return parse_number<unsigned>(host) ? "" : host;
}

bool TableReader::take_headings(const std::function<std::size_t(const Headings&)>& count_known) {
  // Of two readings that know as much, the one that the next line fits is better.
  std::pair<std::size_t, bool> best{0, true};
  const std::string_view whole(line_.begin(), rest_.end());
  for (const std::string_view delimiter : std::initializer_list<std::string_view>{
           own_delimiter(line()), "|", ";", "\t", ",", kWideGap, " "}) {
    if (delimiter.empty() || line_.find(delimiter) == line_.npos) continue;
    Headings reading{.delimiter = std::string(delimiter)};
    std::string_view after = whole;
    try {
      reading.names = take_cells(after, delimiter);
    } catch (const InputError&) {
      // With this delimiter a quote stays open, so it is not the file's.
      continue;
    }
    for (const std::string& name : reading.names) {
      std::erase_if(reading.keys.emplace_back(to_lower(name)), std::not_fn(is_letter_or_digit));
    }
    const std::size_t known = count_known(reading);
    if (known == 0) continue;
    std::string_view next = after.substr(0, kMaxLineBytes);
    const std::size_t below = split_unquoted(take_line(next), delimiter).size();
    const std::pair score{known, below == reading.keys.size()};
    if (score <= best) continue;
    best = score;
    headings_ = std::move(reading);
    rest_ = after;
  }
  return best.first > 0;
}

Cells TableReader::take_row() {
  if (!headings_) return {};
  if (headings_->between_blanks()) {
    Cells cells = split_unquoted(line_, kWideGap);
    if (cells.size() == headings_->keys.size() && line_.find('"') == line_.npos) return cells;
  }
  rest_ = {line_.begin(), rest_.end()};
  return take_cells(rest_, headings_->between_blanks() ? " " : headings_->delimiter);
}

Cells TableReader::take_next_line() {
  if (!headings_ || rest_.empty()) return {};
  return split_unquoted(take_line(rest_).substr(0, kMaxLineBytes), headings_->delimiter);
}

void TableReader::refuse(std::string_view why) const {
  throw InputError(fmt::format("'{}': {}", printable(line().substr(0, 80)), why));
}

}  // namespace railyard
