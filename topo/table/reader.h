// The reader of the tables that people bring. It finds the headings and their delimiter among
// whatever else a file holds, and cuts rows into cells. What they mean is up to the caller.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace railyard {

using Cells = std::vector<std::string>;

/// Not with a bar or a delimiter of the user's own, since sacct quotes nothing.
bool has_quoting(std::string_view delimiter);

struct Headings {
  /// Spaces stand for any run of blanks.
  std::string delimiter;
  Cells names;
  /// The names' letters and digits, in lower case: "Time Limit" and "time_limit" give "timelimit".
  Cells keys;

  /// The position of the first of `wanted`, a list between spaces, that is among the keys.
  std::optional<std::size_t> find(std::string_view wanted) const;
  bool between_blanks() const { return delimiter[0] == ' '; }
};

/// Its methods throw InputError for a quote that is not closed and a row over kMaxLineBytes.
class TableReader {
 public:
  explicit TableReader(std::string_view text) : rest_(text) {}

  /// Calls `read` at each line that is neither blank nor part of a frame such as "|---|---|". An
  /// InputError gains `origin` and the line's number.
  void for_each_line(std::string_view origin, const std::function<void()>& read);

  /// The current line, trimmed.
  std::string_view line() const;
  std::size_t line_number() const { return number_; }

  /// Removes the "HOST:" that pdsh and clush put before a line, and returns the host, or nothing.
  /// The number of a task, which srun puts there, is only removed.
  std::string_view take_host();

  /// Tries the line as headings, with each delimiter. `count_known` says how many columns of a
  /// reading the caller can use, or 0 if they will not do. The best reading becomes headings().
  bool take_headings(const std::function<std::size_t(const Headings&)>& count_known);
  const std::optional<Headings>& headings() const { return headings_; }

  /// The trimmed cells of the row that starts at this line, however many. A quoted cell may go on
  /// in the next lines. Without headings there are no cells.
  Cells take_row();

  /// For a row that goes on unquoted: takes the next line too, and gives its cells.
  Cells take_next_line();

  /// Throws InputError that quotes the line.
  [[noreturn]] void refuse(std::string_view why) const;

 private:
  std::string_view line_;
  /// What follows the line, or the row once that is taken.
  std::string_view rest_;
  std::size_t number_ = 1;
  std::optional<Headings> headings_;
};

}  // namespace railyard
