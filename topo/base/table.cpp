#include "topo/base/table.h"

#include <algorithm>
#include <span>

#include "topo/base/strings.h"

namespace railyard {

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

std::string render_table(const TextRows& rows, bool header) {
  std::vector<std::vector<TableCell>> cells;
  for (const std::vector<std::string>& row : std::span(rows).subspan(header ? 0 : 1)) {
    cells.emplace_back();
    for (const std::string& text : row) cells.back().push_back({text});
  }
  return align_cells(std::move(cells), false);
}

}  // namespace railyard
