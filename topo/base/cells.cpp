#include "topo/base/cells.h"

#include <algorithm>

#include "topo/base/lines.h"

namespace railyard {
namespace {

class CellReader {
 public:
  CellReader(std::string_view& text, char delimiter) : text_(text), delimiter_(delimiter) {}

  void skip_blanks() { text_.remove_prefix(blanks_at(0)); }
  bool at_row_end() const { return text_.empty() || text_[0] == '\n'; }

  std::string take_plain() {
    std::size_t length = 0;
    while (!ends_cell(length)) ++length;
    std::string cell(trim(text_.substr(0, length)));
    text_.remove_prefix(length);
    return cell;
  }

  // A quote that is neither doubled nor last is text, as from a program that escapes nothing.
  std::string take_quoted() {
    std::string cell;
    for (std::size_t at = 1; at < std::min(text_.size(), kMaxLineBytes); ++at) {
      if (text_.substr(at).starts_with("\"\"")) {
        ++at;
      } else if (text_[at] == '"' && (ends_cell(at + 1) || ends_cell(blanks_at(at + 1)))) {
        text_.remove_prefix(ends_cell(at + 1) ? at + 1 : blanks_at(at + 1));
        return std::string(trim(cell));
      }
      cell += text_[at];
    }
    throw InputError("a quote is not closed");
  }

 private:
  std::size_t blanks_at(std::size_t at) const {
    return std::min(text_.find_first_not_of(delimiter_ == '\t' ? " " : " \t", at), text_.size());
  }

  bool ends_cell(std::size_t at) const {
    return at == text_.size() || text_[at] == '\n' || text_[at] == delimiter_ ||
           (delimiter_ == ' ' && text_[at] == '\t');
  }

  std::string_view& text_;
  char delimiter_;
};

}  // namespace

std::vector<std::string> take_cells(std::string_view& text, char delimiter) {
  check_line_length(text.substr(0, text.find('\n')));
  const char* start = text.data();
  CellReader reader(text, delimiter);
  reader.skip_blanks();
  const bool has_quoting = delimiter != '|' || text.starts_with('"');
  std::vector<std::string> cells;
  for (bool more = true; more;) {
    reader.skip_blanks();
    cells.push_back(has_quoting && text.starts_with('"') ? reader.take_quoted()
                                                         : reader.take_plain());
    check_line_length({start, text.data()});
    if (delimiter == ' ') reader.skip_blanks();
    more = !reader.at_row_end();
    if (!text.empty() && (!more || delimiter != ' ')) text.remove_prefix(1);
  }
  return cells;
}

std::string heading_key(std::string_view heading) {
  std::string key = to_lower(heading);
  std::erase_if(key, [](char c) { return (c < 'a' || c > 'z') && (c < '0' || c > '9'); });
  return key;
}

bool is_table_rule(std::string_view line) {
  return line.find_first_not_of("`-=|:+,; \t") == std::string_view::npos;
}

}  // namespace railyard
