#include "topo/base/table.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>

#include "topo/base/strings.h"

namespace railyard {

std::size_t terminal_width() {
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0) return 0;
  return size.ws_col == 0 ? 80 : size.ws_col;
}

std::string wrap_line(std::string_view line, std::size_t width, std::size_t indent) {
  std::string text;
  if (indent >= width) indent = 0;
  for (std::size_t room = width; width > 0 && line.size() > room; room = width - indent) {
    const std::size_t word = line.find_first_not_of(' ');
    std::size_t blank = line.rfind(' ', room);
    if (blank == std::string_view::npos || blank < word) blank = line.find(' ', word);
    const std::size_t next = line.find_first_not_of(' ', blank);
    if (next == std::string_view::npos) break;
    text.append(line.substr(0, line.find_last_not_of(' ', blank) + 1))
        .append("\n")
        .append(indent, ' ');
    line.remove_prefix(next);
  }
  return text.append(line) + '\n';
}

std::string align_cells(std::vector<std::vector<TableCell>> rows, bool color, std::size_t width) {
  constexpr std::size_t kLeastRoom = 50;
  constexpr std::size_t kIndentBelow = 4;
  constexpr std::string_view kToneCodes[] = {"", "\x1b[32m", "\x1b[1;33m", "\x1b[1;31m"};
  std::vector<std::size_t> widths(rows.empty() ? 0 : rows[0].size());
  for (std::vector<TableCell>& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      row[i].text = row[i].text.empty() ? "-" : printable(row[i].text);
      widths[i] = std::max(widths[i], row[i].text.size());
    }
  }
  if (widths.empty()) return "";
  const std::size_t last_starts_at =
      std::accumulate(widths.begin(), widths.end() - 1, 2 * (widths.size() - 1));
  const bool below = width > 0 && last_starts_at + std::min(kLeastRoom, widths.back()) > width;
  std::string table;
  for (const std::vector<TableCell>& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      if (below && i + 1 == row.size()) {
        table += wrap_line(trim(line), width, kIndentBelow);
        line.assign(kIndentBelow, ' ');
      }
      const std::string_view code = color ? kToneCodes[static_cast<std::size_t>(row[i].tone)] : "";
      line.append(code).append(row[i].text).append(code.empty() ? "" : "\x1b[0m");
      if (i + 1 < row.size()) line.append(widths[i] - row[i].text.size() + 2, ' ');
    }
    table += wrap_line(line, width, below ? kIndentBelow : last_starts_at);
  }
  return table;
}

}  // namespace railyard
