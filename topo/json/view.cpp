#include "topo/json/view.h"

#include "topo/base/strings.h"

namespace railyard {

void View::add_line(std::string_view line, std::size_t indent) {
  text_ += wrap_line(printable(line), style_.width, indent);
}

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
  text_ += align_cells(std::move(lines), style_.color, style_.width);
  for (const View& row : rows) text_ += row.text_;
}

}  // namespace railyard
