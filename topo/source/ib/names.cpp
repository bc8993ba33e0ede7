#include "topo/source/ib/names.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <span>
#include <utility>

#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/strings.h"
#include "topo/model/map_queries.h"
#include "topo/table/reader.h"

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
std::vector<NameField> name_fields(const TableReader& table) {
  std::string_view line = table.line();
  std::vector<NameField> fields;
  for (bool after_word = false;;) {
    const std::size_t start = std::min(line.find_first_not_of(kNameSeparators), line.size());
    const bool only_spaces = line.find_first_not_of(' ') == start;
    line.remove_prefix(start);
    if (line.empty() || line[0] == '#') return fields;
    const bool quoted = line[0] == '"' || line[0] == '\'';
    const std::size_t end = quoted ? line.find(line[0], 1) : line.find_first_of(kNameSeparators);
    if (quoted && end == std::string_view::npos) table.refuse("the quote is not closed");
    const std::string_view text = trim(quoted ? line.substr(1, end - 1) : line.substr(0, end));
    if (!text.empty()) fields.push_back({text, after_word && only_spaces && !quoted});
    line.remove_prefix(quoted ? end + 1 : std::min(end, line.size()));
    after_word = !quoted;
  }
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

bool has_digit(std::string_view word) { return word.find_first_of("0123456789") != word.npos; }

/// Such as 7, "rack", "Rack7" or "rack-A01".
bool is_rack_or_number(std::string_view field) {
  const std::string lower = to_lower(field);
  const std::string_view stem =
      std::string_view(lower).substr(0, lower.find_last_not_of("0123456789-_") + 1);
  return stem.empty() || (stem.starts_with("rack") && stem.size() <= std::size("rack-a") - 1);
}

/// Where a table's headings put the parts of an entry.
struct NameColumns {
  std::optional<std::size_t> host;
  std::optional<std::size_t> hca;
  /// By position, the HCA that the heading names, as in "mlx5_0 GUID", or nothing.
  std::map<std::size_t, std::string> guids;
};

NameColumns name_columns(const Headings& headings) {
  NameColumns columns{
      .host = headings.find("host hostname node nodename server servername machine computer fqdn "
                            "name switch switchname systemname description nodedescription "
                            "nodedesc label"),
      .hca = headings.find("hca hcaname hcaid ca caname ibdev ibdevice adapter nic device "
                           "devicename dev interface")};
  const bool lists_hosts = headings.find("host hostname node nodename server").has_value();
  for (std::size_t i = 0; i < headings.keys.size(); ++i) {
    const auto has = [&](const char* word) {
      return headings.keys[i].find(word) != std::string::npos;
    };
    // In a cable list, these are the other end's.
    if (lists_hosts &&
        std::ranges::any_of(std::array{"switch", "leaf", "remote", "peer", "sys"}, has)) {
      continue;
    }
    const std::vector<std::string_view> words = split(headings.names[i], " ");
    const auto hca = std::ranges::find_if(words, is_usual_hca_name);
    if (hca != words.end() || has("guid")) columns.guids[i] = hca == words.end() ? "" : *hca;
  }
  return columns;
}

std::string ask_for_headings(std::string_view first, std::string_view sign) {
  return printable(fmt::format(
      "{} {}, so the first column may not be the host's; add a line of headings such as "
      "guid,rack,host,hca, or put a name with spaces in quotes",
      first, sign));
}

/// Without headings the first column is taken for the host, but it may be a rack, and this one the
/// host's. Hosts share their racks and the names of their ports, but no two racks share a host.
class LaterColumn {
 public:
  void add(const std::string& first, std::string_view hca, const NameField& field,
           std::size_t line) {
    const std::string own(field.text);
    is_shared_ |= first_of_.try_emplace(own, first).first->second != first;
    if (is_shared_) return;
    const auto at_line = [&](const std::string& sign) {
      return fmt::format("{}: {}", line, ask_for_headings(first, sign));
    };
    // A host has one of each HCA.
    const std::string& earlier =
        by_hca_.try_emplace(fmt::format("{} {}", first, hca), own).first->second;
    if (earlier != own && several_hosts_.empty()) {
      several_hosts_ = at_line(fmt::format("comes with both '{}' and '{}'", earlier, own));
    }
    const std::string_view word = field.text.substr(0, field.text.find(' '));
    const bool could_be_host = is_plain_name(word) && !is_rack_or_number(word) &&
                               word.find_first_not_of("0123456789.-") != word.npos &&
                               short_host_name(word) != short_host_name(first);
    has_one_each_ &= could_be_host && by_first_.try_emplace(first, own).first->second == own;
    // One row says little: a word is more likely a note, and what follows a space a device.
    const bool is_telling = by_first_.size() > 1 || (!field.continues && has_digit(word));
    if (has_one_each_ && is_telling && one_host_.empty()) {
      one_host_ = at_line(fmt::format("is the only one with '{}', which could be a host too", own));
    }
  }

  /// The line and the cause; empty if this column is not the host's.
  std::string doubt() const {
    if (is_shared_) return "";
    return has_one_each_ && several_hosts_.empty() ? one_host_ : several_hosts_;
  }

 private:
  /// By its value, the first column's; and its value by that, without and with the HCA.
  std::unordered_map<std::string, std::string> first_of_;
  std::unordered_map<std::string, std::string> by_first_;
  std::unordered_map<std::string, std::string> by_hca_;
  bool is_shared_ = false;
  /// It could have one host for each rack.
  bool has_one_each_ = true;
  std::string several_hosts_;
  std::string one_host_;
};

class NameReader {
 public:
  explicit NameReader(std::string_view text) : table_(text) {}

  GuidNames read(const std::string& origin) && {
    table_.for_each_line(origin, [this] { read_line(); });
    for (const LaterColumn& column : later_) {
      if (!column.doubt().empty()) throw InputError(origin + ":" + column.doubt());
    }
    return std::move(names_);
  }

 private:
  void read_line() {
    const std::string_view line = table_.line();
    const std::string_view first = line.substr(0, line.find_first_of(kNameSeparators));
    const bool has_label = first.find(':') != first.npos && !guid_in_field(first);
    if ((!has_label && take_headings()) || line.starts_with('#') || read_row()) return;
    if (const std::string_view host = has_label ? table_.take_host() : ""; !host.empty()) {
      return read_output_of(host);
    }
    const std::vector<NameField> fields = name_fields(table_);
    if (fields.empty() || read_fields(fields)) return;
    // Titles may come before the first name, but a mistyped GUID is never skipped.
    if (first.starts_with("0x") || first.starts_with("H-") || !names_.empty()) refuse_line();
  }

  [[noreturn]] void refuse_line() const {
    table_.refuse("expected a GUID and a name, such as 0x0002c90300080e84 \"gpu01\"");
  }

  void add(Guid guid, std::string_view host, std::string_view hca = "") {
    std::string name = hca.empty() ? std::string(host) : fmt::format("{} {}", host, hca);
    // A spreadsheet's cell may have a line break.
    std::ranges::replace(name, '\n', ' ');
    if (host.empty()) table_.refuse("the GUID has no name");
    if (!is_utf8(name)) table_.refuse("the name has a letter that cannot be read");
    if (name.size() > kMaxNameLength) {
      table_.refuse(fmt::format("the name is over {} bytes long", kMaxNameLength));
    }
    const std::string& known = names_.try_emplace(guid, name).first->second;
    if (known != name) {
      table_.refuse(fmt::format("this GUID is already '{}'; remove one line", printable(known)));
    }
    if (names_.size() > kMaxDevices) {
      table_.refuse(fmt::format("more than the limit of {} names", kMaxDevices));
    }
  }

  bool take_headings() {
    const auto is_guid = [](std::string_view word) { return guid_in_field(word).has_value(); };
    if (std::ranges::any_of(split(table_.line(), " \t,;|\"'"), is_guid)) return false;
    const bool taken = table_.take_headings([this](const Headings& headings) -> std::size_t {
      const NameColumns columns = name_columns(headings);
      // A comment may well speak of GUIDs and hosts.
      if (headings.between_blanks() && table_.line().starts_with('#')) return 0;
      return columns.host && !columns.guids.empty() ? 1 + (columns.hca ? 1 : 0) : 0;
    });
    if (const auto& headings = table_.headings(); taken && headings)
      columns_ = name_columns(*headings);
    return taken;
  }

  // Returns false for a line that does not fit the headings, as where those were only a title.
  bool read_row() {
    const std::optional<Headings>& headings = table_.headings();
    if (!headings || !columns_.host) return false;
    Cells cells = table_.take_row();
    const std::size_t width = headings->keys.size();
    if (cells.size() < 2 || (headings->between_blanks() && cells.size() != width)) return false;
    cells.resize(std::max(cells.size(), width));
    const auto has_guid = [&](const auto& column) {
      return guid_in_field(cells[column.first]).has_value();
    };
    if (std::ranges::none_of(columns_.guids, has_guid)) {
      // A host whose GUID nobody has entered yet.
      const auto is_empty = [&](const auto& column) { return cells[column.first].empty(); };
      return std::ranges::all_of(columns_.guids, is_empty) && !names_.empty() &&
             table_.line().find("0x") == std::string_view::npos;
    }
    for (const auto& [position, named_hca] : columns_.guids) {
      const std::string& cell = cells[position];
      const std::optional<Guid> guid = guid_in_field(cell);
      if (!guid && cell.size() > 3) {
        table_.refuse(fmt::format("'{}' is not a GUID", printable(cell.substr(0, 40))));
      }
      const std::string& hca = columns_.hca ? cells[*columns_.hca] : named_hca;
      // A column called "device" may hold a model instead.
      if (guid) add(*guid, cells[*columns_.host], hca.find(' ') == hca.npos ? hca : "");
    }
    return true;
  }

  // A line of what a command such as ibstat or grep has printed on `host`.
  void read_output_of(std::string_view host) {
    const std::string_view line = table_.line();
    // Several HCAs may share their system's GUID.
    const std::string lower = to_lower(line);
    if (lower.find("system image") != lower.npos || lower.find("sys_image") != lower.npos) return;
    std::string& hca = last_hca_[std::string(host)];
    std::vector<Guid> guids;
    for (std::string_view word : split(line, " \t,;|'\"/=")) {
      if (const std::size_t key = word.find("guid:"); key != word.npos) word.remove_prefix(key + 5);
      if (word.ends_with(':')) word.remove_suffix(1);
      if (is_usual_hca_name(word)) hca = word;
      // Such as ibstat's capability mask is no GUID, but a number that stands alone must be one.
      const bool is_alone = word == line && word.starts_with("0x");
      const std::optional<Guid> guid =
          is_alone || word.size() >= kLeastBareDigits ? guid_in_field(word) : std::nullopt;
      if (is_alone && !guid) refuse_line();
      if (guid && guid != Guid{}) guids.push_back(*guid);
    }
    for (const Guid guid : guids) add(guid, host, hca);
  }

  // Returns false for a line without a GUID.
  bool read_fields(std::vector<NameField> fields) {
    std::vector<Guid> guids;
    const bool guid_is_first = guid_in_field(fields.front().text).has_value();
    std::erase_if(fields, [&](const NameField& field) {
      const std::optional<Guid> guid =
          guid_is_first && !guids.empty() ? std::nullopt : guid_in_field(field.text);
      if (guid) guids.push_back(*guid);
      return guid.has_value();
    });
    if (guids.empty()) return false;
    if (fields.empty()) table_.refuse("the GUID has no name");
    // A table may have the HCA's column before the host's.
    if (fields.size() > 1 && !fields[1].continues && is_usual_hca_name(fields[0].text) &&
        !is_usual_hca_name(fields[1].text) && !guid_is_first) {
      std::swap(fields[0], fields[1]);
    }
    if (fields[0].text.ends_with(':')) fields[0].text.remove_suffix(1);
    // The first column, and the next if it is an HCA's. A table may have others, such as the rack.
    std::string name(fields[0].text);
    for (std::size_t i = 1; i < fields.size(); ++i) {
      if (!fields[i].continues && !is_usual_hca_name(fields[i].text)) break;
      name.append(" ").append(fields[i].text);
    }
    for (const Guid guid : guids) add(guid, name);
    check_first_column(fields);
    return true;
  }

  void check_first_column(const std::vector<NameField>& fields) {
    const auto hca = std::ranges::find_if(fields, is_usual_hca_name, &NameField::text);
    const std::string first(fields[0].text);
    std::size_t column = 0;
    for (const NameField& field : std::span(fields).subspan(1)) {
      if (is_usual_hca_name(field.text) || guid_in_field(field.text) ||
          parse_number<int>(field.text))
        continue;
      if (is_rack_or_number(first))
        table_.refuse(ask_for_headings(first, "is not like a host's name"));
      // Such as "leaf A" and "leaf B" are whole names.
      if (fields[1].continues && !has_digit(first)) return;
      if (column == later_.size()) later_.emplace_back();
      later_[column++].add(first, hca == fields.end() ? "" : hca->text, field,
                           table_.line_number());
    }
  }

  TableReader table_;
  NameColumns columns_;
  GuidNames names_;
  /// The HCA that each host's output last spoke of.
  std::map<std::string, std::string> last_hca_;
  std::vector<LaterColumn> later_;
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
  GuidNames names = NameReader(text).read(origin);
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
