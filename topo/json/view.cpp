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
  lines.reserve(rows.size() + 1);
  for (View& row : rows) {
    if (!row.headings_.empty()) lines.push_back(std::move(row.headings_));
    if (!row.cells_.empty()) lines.push_back(std::move(row.cells_));
  }
  text_ += align_cells(std::move(lines), style_.color);
  for (const View& row : rows) text_ += row.text_;
}

}  // namespace railyard
