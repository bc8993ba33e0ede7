#include "topo/json/view.h"

#include "topo/base/strings.h"

namespace railyard {

void View::add_line(std::string_view line) { text_.append(printable(line)) += '\n'; }

void View::add_rows(const char* member, std::vector<View> rows) {
  if (style_.json) {
    Json::Value& array = json_[member] = Json::arrayValue;
    for (View& row : rows) array.append(std::move(row.json_));
    return;
  }
  std::vector<std::vector<TableCell>> lines;
  for (View& row : rows) {
    if (row.cells_.empty()) continue;
    if (lines.empty() && !style_.no_header) {
      std::vector<TableCell>& headings = lines.emplace_back();
      for (const auto& [heading, value] : row.cells_) headings.push_back({heading});
    }
    lines.emplace_back().reserve(row.cells_.size());
    for (auto& [heading, value] : row.cells_) lines.back().push_back(std::move(value));
  }
  text_ += align_cells(std::move(lines), style_.color);
  for (const View& row : rows) text_ += row.text_;
}

}  // namespace railyard
