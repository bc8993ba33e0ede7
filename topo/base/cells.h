// The rows of tables that spreadsheets and programs write as text.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace railyard {

/// A space stands for any run of blanks.
inline constexpr std::string_view kCellDelimiters = "|;\t, ";

/// Removes the first row from `text` and returns its cells, trimmed and with empty ones kept. A
/// cell in double quotes may hold delimiters, doubled quotes and line breaks. Between bars that
/// holds only for a row that starts with a quote, since sacct quotes nothing. Throws InputError for
/// a quote that is not closed and for a row over kMaxLineBytes.
std::vector<std::string> take_cells(std::string_view& text, char delimiter);

/// Only its letters and digits, in lower case: "Time Limit" and "time_limit" give "timelimit".
std::string heading_key(std::string_view heading);

/// A line that only draws a table's frame, such as "|---|---|".
bool is_table_rule(std::string_view line);

}  // namespace railyard
