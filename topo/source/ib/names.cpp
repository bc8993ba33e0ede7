#include "topo/source/ib/names.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <utility>

#include "topo/base/cells.h"
#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/lines.h"
#include "topo/base/size_limits.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

constexpr std::string_view kNameSeparators = " \t,;|";
/// Short bare words such as "c01" are host names, though they are also hex.
constexpr std::size_t kLeastBareDigits = 12;

struct NameField {
  std::string_view text;
  /// Only spaces part it from the field before, and neither is quoted.
  bool continues = false;
};

// The fields of a line, up to a comment. A quoted field may hold anything but its quote.
std::vector<NameField> name_fields(std::string_view line) {
  std::vector<NameField> fields;
  for (bool after_word = false;;) {
    const std::size_t start = std::min(line.find_first_not_of(kNameSeparators), line.size());
    const bool only_spaces = line.find_first_not_of(' ') == start;
    line.remove_prefix(start);
    if (line.empty() || line[0] == '#') return fields;
    const bool quoted = line[0] == '"' || line[0] == '\'';
    const std::size_t end = quoted ? line.find(line[0], 1) : line.find_first_of(kNameSeparators);
    if (quoted && end == std::string_view::npos) throw InputError("the quote is not closed");
    const std::string_view text = trim(quoted ? line.substr(1, end - 1) : line.substr(0, end));
    if (!text.empty()) fields.push_back({text, after_word && only_spaces && !quoted});
    line.remove_prefix(quoted ? end + 1 : std::min(end, line.size()));
    after_word = !quoted;
  }
}

// The first column, and the next if it is an HCA's. A table may have others, such as the rack.
std::string joined_name(const std::vector<NameField>& fields) {
  std::string name(fields[0].text);
  for (std::size_t i = 1; i < fields.size(); ++i) {
    if (!fields[i].continues && !is_usual_hca_name(fields[i].text)) break;
    name.append(" ").append(fields[i].text);
  }
  return name;
}

std::optional<Guid> guid_in_field(std::string_view field) {
  const bool has_kind = field.size() > 2 && field[1] == '-' &&
                        std::string_view("HSR").find(field[0]) != std::string_view::npos;
  if (has_kind) field.remove_prefix(2);
  if (field.ends_with(':')) field.remove_suffix(1);
  const bool marked = field.starts_with("0x") || field.starts_with("0X");
  if (!marked && field.size() < kLeastBareDigits) return std::nullopt;
  return parse_guid(field);
}

/// Where a table's headings put the parts of an entry.
struct NameColumns {
  char delimiter = ',';
  std::size_t width = 0;
  std::vector<std::size_t> guids;
  std::size_t host = 0;
  std::optional<std::size_t> hca;
  /// For each of `guids`, the HCA that its heading names, as in "mlx5_0 GUID".
  std::vector<std::string> hca_of_guid;
};

// Between blanks, a cell may hold single spaces if the columns are further apart.
std::vector<std::string> name_cells(std::string_view line, char delimiter, bool wide) {
  if (!wide) return take_cells(line, delimiter);
  std::vector<std::string> cells;
  for (line = trim(line); !line.empty(); line = trim(line.substr(cells.back().size()))) {
    cells.emplace_back(line.substr(0, line.find("  ")));
  }
  return cells;
}

std::optional<std::size_t> first_heading(const std::vector<std::string>& keys,
                                         std::string_view wanted) {
  for (const std::string_view key : split(wanted, " ")) {
    const auto found = std::ranges::find(keys, key);
    if (found != keys.end()) return found - keys.begin();
  }
  return std::nullopt;
}

std::optional<NameColumns> columns_under(const std::vector<std::string>& headings, char delimiter) {
  std::vector<std::string> keys(headings.size());
  std::ranges::transform(headings, keys.begin(), heading_key);
  NameColumns columns{.delimiter = delimiter, .width = keys.size()};
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const std::vector<std::string_view> words = split(headings[i], " ");
    const auto hca = std::ranges::find_if(words, is_usual_hca_name);
    if (keys[i].find("guid") == std::string::npos && hca == words.end()) continue;
    // In a cable list, these are the other end's.
    const auto names_other = [&](const char* word) {
      return keys[i].find(word) != std::string::npos;
    };
    if (std::ranges::any_of(std::array{"switch", "leaf", "remote", "peer", "sys"}, names_other) &&
        first_heading(keys, "host hostname node nodename server"))
      continue;
    columns.guids.push_back(i);
    columns.hca_of_guid.emplace_back(hca == words.end() ? "" : *hca);
  }
  const std::optional<std::size_t> host = first_heading(
      keys,
      "host hostname node nodename server servername machine computer fqdn name switch "
      "switchname systemname description nodedescription nodedesc label");
  if (columns.guids.empty() || !host) return std::nullopt;
  columns.host = *host;
  columns.hca = first_heading(
      keys,
      "hca hcaname hcaid ca caname ibdev ibdevice adapter nic device devicename dev interface");
  return columns;
}

class NameReader {
 public:
  // Titles may come before the first name, but a mistyped GUID is never skipped.
  // `row` is `line` with the tabs before it, which stand for empty cells.
  void read(std::string_view line, std::string_view row) {
    if (joins_open_cell(row)) return;
    if (const std::string joined = std::exchange(open_row_, ""); !joined.empty()) {
      if (!read_row(joined)) throw InputError("the row that ends here has no GUID");
      return;
    }
    const bool has_label = line.substr(0, line.find(' ')).ends_with(':');
    if (is_table_rule(line) || (!has_label && take_headings(row)) || line.starts_with('#')) return;
    if (read_row(row) || read_labeled(line)) return;
    const std::vector<NameField> fields = name_fields(line);
    if (fields.empty() || read_fields(fields)) return;
    const bool like_guid = fields[0].text.starts_with("0x") || fields[0].text.starts_with("H-");
    if (like_guid || !names_.empty()) {
      throw InputError("expected a GUID and a name, such as 0x0002c90300080e84 \"gpu01\"");
    }
  }

  bool has_open_quote() const { return !open_row_.empty(); }
  GuidNames names() && { return std::move(names_); }

 private:
  // A spreadsheet quotes a cell that has a line break. Says whether the row goes on after this
  // line.
  bool joins_open_cell(std::string_view row) {
    const bool odd = std::ranges::count(row, '"') % 2 != 0;
    if (open_row_.empty()) {
      if (!odd || !columns_ || columns_->delimiter == '|' || row.starts_with('#')) return false;
      const std::size_t quote = row.rfind(std::string{columns_->delimiter, '"'});
      if (quote == row.npos && !row.starts_with('"')) return false;
      open_row_ = row;
      return true;
    }
    check_line_length(open_row_.append(" ").append(row));
    return !odd;
  }

  void add(Guid guid, std::string_view host, std::string_view hca = "") {
    const std::string name = hca.empty() ? std::string(host) : fmt::format("{} {}", host, hca);
    if (host.empty()) throw InputError("the GUID has no name");
    if (name.size() > kMaxNameLength) {
      throw InputError(fmt::format("the name is over {} bytes long", kMaxNameLength));
    }
    const std::string& known = names_.try_emplace(guid, name).first->second;
    if (known != name) {
      throw InputError(fmt::format("this GUID is already '{}'; remove one line", printable(known)));
    }
    if (names_.size() > kMaxDevices) {
      throw InputError(fmt::format("more than the limit of {} names", kMaxDevices));
    }
  }

  bool take_headings(std::string_view line) {
    const auto is_guid = [](std::string_view word) { return guid_in_field(word).has_value(); };
    if (std::ranges::any_of(split(line, " \t,;|\"'"), is_guid)) return false;
    for (const char delimiter : kCellDelimiters) {
      // A comment may well speak of GUIDs and hosts.
      if (line.find(delimiter) == line.npos || (delimiter == ' ' && line[0] == '#')) continue;
      if (std::ranges::count(line, '"') % 2 != 0) return false;
      for (const bool wide : {delimiter == ' ', false}) {
        if (auto columns = columns_under(name_cells(line, delimiter, wide), delimiter)) {
          columns_ = std::move(columns);
          return true;
        }
      }
    }
    return false;
  }

  // Returns false for a line that does not fit the headings, as where those were only a title.
  bool read_row(std::string_view line) {
    if (!columns_) return false;
    const NameColumns& columns = *columns_;
    std::vector<std::string> cells = name_cells(line, columns.delimiter, false);
    if (columns.delimiter == ' ' && cells.size() != columns.width)
      cells = name_cells(line, ' ', true);
    if (cells.size() < 2 || (columns.delimiter == ' ' && cells.size() != columns.width))
      return false;
    cells.resize(std::max(cells.size(), columns.width));
    const auto holds_guid = [&](std::size_t i) { return guid_in_field(cells[i]).has_value(); };
    if (std::ranges::none_of(columns.guids, holds_guid)) {
      // A host whose GUID nobody has entered yet.
      return std::ranges::all_of(columns.guids, [&](std::size_t i) { return cells[i].empty(); }) &&
             !names_.empty() && line.find("0x") == line.npos;
    }
    for (std::size_t i = 0; i < columns.guids.size(); ++i) {
      const std::string& cell = cells[columns.guids[i]];
      const std::optional<Guid> guid = guid_in_field(cell);
      if (!guid && cell.size() > 3)
        throw InputError(fmt::format("'{}' is not a GUID", printable(cell.substr(0, 40))));
      const std::string& hca = columns.hca ? cells[*columns.hca] : columns.hca_of_guid[i];
      // A column called "device" may hold a model instead.
      if (guid) add(*guid, cells[columns.host], hca.find(' ') == hca.npos ? hca : "");
    }
    return true;
  }

  // pdsh and clush put "HOST: " before each line that a command prints, such as ibstat or grep.
  bool read_labeled(std::string_view line) {
    const std::string_view label = line.substr(0, line.find(':'));
    const std::string_view first_field = line.substr(0, line.find_first_of(kNameSeparators));
    if (label.size() >= first_field.size() || guid_in_field(first_field)) return false;
    std::string_view rest = line.substr(label.size() + 1);
    // srun's label is the number of a task.
    if (parse_number<std::uint32_t>(label)) return read_fields(name_fields(rest));
    if (label.find('[') != label.npos || label.starts_with('"')) return false;
    std::string& hca = hca_of_label_[std::string(label)];
    std::vector<Guid> guids;
    for (std::string_view word : split(rest, " \t,;|'\"/=")) {
      if (const std::size_t key = word.find("guid:"); key != word.npos) word.remove_prefix(key + 5);
      if (word.ends_with(':')) word.remove_suffix(1);
      // Such as ibstat's capability mask is no GUID.
      const std::optional<Guid> guid =
          word.size() >= kLeastBareDigits ? guid_in_field(word) : std::nullopt;
      if (guid && guid != Guid{}) guids.push_back(*guid);
      if (is_usual_hca_name(word)) hca = word;
      if (!guid && word.starts_with("0x") && trim(rest) == word) return false;
    }
    // Several HCAs may share their system's.
    const std::string lower = to_lower(rest);
    if (lower.find("system image") != lower.npos || lower.find("sys_image") != lower.npos)
      return true;
    for (const Guid guid : guids) add(guid, label, hca);
    return true;
  }

  // Returns false for a line without a GUID.
  bool read_fields(std::vector<NameField> fields) {
    std::vector<Guid> guids;
    const bool guid_is_first = !fields.empty() && guid_in_field(fields.front().text);
    std::erase_if(fields, [&](const NameField& field) {
      const std::optional<Guid> guid =
          guid_is_first && !guids.empty() ? std::nullopt : guid_in_field(field.text);
      if (guid) guids.push_back(*guid);
      return guid.has_value();
    });
    if (guids.empty()) return false;
    if (fields.empty()) throw InputError("the GUID has no name");
    // A table may have the HCA's column before the host's.
    if (fields.size() > 1 && !fields[1].continues && is_usual_hca_name(fields[0].text) &&
        !is_usual_hca_name(fields[1].text) && !guid_is_first) {
      std::swap(fields[0], fields[1]);
    }
    if (fields[0].text.ends_with(':')) fields[0].text.remove_suffix(1);
    const std::string name = joined_name(fields);
    for (const Guid guid : guids) add(guid, name);
    doubt_first_column(fields);
    return true;
  }

  // One HCA of one host cannot stand in two racks, so then the first column is the rack.
  void doubt_first_column(const std::vector<NameField>& fields) {
    const auto hca = std::ranges::find_if(fields, is_usual_hca_name, &NameField::text);
    if (hca == fields.end() || hca - fields.begin() < 2) return;
    const auto first_between =
        between_.try_emplace(fmt::format("{} {}", fields[0].text, hca->text), fields[1].text).first;
    if (first_between->second == fields[1].text || parse_number<int>(fields[1].text)) return;
    throw InputError(
        fmt::format("{} has a second {}, so the first column may not be the host's; add a line of "
                    "headings such as guid,rack,host,hca",
                    printable(fields[0].text), printable(hca->text)));
  }

  GuidNames names_;
  std::optional<NameColumns> columns_;
  std::string open_row_;
  /// The HCA that each host's output last spoke of.
  std::map<std::string, std::string> hca_of_label_;
  /// By the first column and the HCA, the column that followed the first.
  std::map<std::string, std::string> between_;
};

}  // namespace

bool is_usual_hca_name(std::string_view name) {
  constexpr std::string_view kStems[] = {"hca-",  "mlx4_", "mlx5_", "mlx5_ib", "mlx5_bond_",
                                         "hfi1_", "qib",   "mthca", "ib",      "ibp",
                                         "ibs",   "rxe",   "rocep", "bnxt_re", "irdma"};
  const std::string lower = to_lower(name);
  const auto fits = [&](std::string_view stem) {
    return lower.starts_with(stem) &&
           lower.find_first_of("0123456789", stem.size()) == stem.size() &&
           lower.find_first_not_of("0123456789psfd", stem.size()) == std::string::npos;
  };
  return std::ranges::any_of(kStems, fits);
}

GuidNames parse_names(std::string_view text, const std::string& origin) {
  if (trim(text).empty()) throw InputError(origin + ": the file is empty");
  NameReader reader;
  for_each_line(text, origin, [&](std::string_view line) {
    const char* start = line.data();
    while (start > text.data() && start[-1] == '\t') --start;
    reader.read(line, {start, line.data() + line.size()});
  });
  if (reader.has_open_quote()) throw InputError(origin + ": a quote is not closed");
  GuidNames names = std::move(reader).names();
  if (names.empty()) {
    throw InputError(origin +
                     ": no line has a GUID and a name, such as 0x0002c90300080e84 \"gpu01\"");
  }
  return names;
}

GuidNames load_names(const std::string& path) {
  return parse_names(read_typed_file(path), file_label(path));
}

}  // namespace railyard
