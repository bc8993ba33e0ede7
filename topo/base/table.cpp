#include "topo/base/table.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <span>

#include "topo/base/strings.h"

namespace railyard {
namespace {

std::string align_cells(std::vector<std::vector<TableCell>> rows, bool color) {
  constexpr std::string_view kToneCodes[] = {"", "\x1b[32m", "\x1b[1;33m", "\x1b[1;31m"};
  std::vector<std::size_t> widths(rows.empty() ? 0 : rows[0].size());
  for (std::vector<TableCell>& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      row[i].text = row[i].text.empty() ? "-" : printable(row[i].text);
      widths[i] = std::max(widths[i], row[i].text.size());
    }
  }
  std::string table;
  for (const std::vector<TableCell>& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string_view code = color ? kToneCodes[static_cast<std::size_t>(row[i].tone)] : "";
      table.append(code).append(row[i].text).append(code.empty() ? "" : "\x1b[0m");
      if (i + 1 < row.size()) table.append(widths[i] - row[i].text.size() + 2, ' ');
    }
    table += '\n';
  }
  return table;
}

}  // namespace

bool wants_color(const std::string& when) {
  if (when != "auto") return when == "always";
  const char* no_color = std::getenv("NO_COLOR");
  const char* terminal = std::getenv("TERM");
  return isatty(STDOUT_FILENO) != 0 && (no_color == nullptr || *no_color == '\0') &&
         terminal != nullptr && std::string_view(terminal) != "dumb";
}

std::string render_table(const std::vector<std::string>& headings,
                         std::vector<std::vector<TableCell>> rows, TableStyle style) {
  if (style.header) {
    std::vector<TableCell>& first = *rows.emplace(rows.begin());
    for (const std::string& heading : headings) first.push_back({heading});
  }
  for (auto& row : rows) {
    for (auto& cell : row) std::ranges::replace(cell.text, ' ', '_');
  }
  return align_cells(std::move(rows), style.color);
}

std::string render_table(const TextRows& rows, bool header) {
  std::vector<std::vector<TableCell>> cells;
  for (const std::vector<std::string>& row : std::span(rows).subspan(header ? 0 : 1)) {
    cells.emplace_back();
    for (const std::string& text : row) cells.back().push_back({text});
  }
  return align_cells(std::move(cells), false);
}

}  // namespace railyard
