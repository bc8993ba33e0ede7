#include "topo/source/ib/names.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/lines.h"
#include "topo/base/size_limits.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

constexpr std::string_view kNameSeparators = " \t,;|";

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
  // Short bare words such as "c01" are host names, though they are also hex.
  constexpr std::size_t kLeastBareDigits = 12;
  const bool marked = field.starts_with("0x") || field.starts_with("0X");
  if (!marked && field.size() < kLeastBareDigits) return std::nullopt;
  return parse_guid(field);
}

// Returns false for a line without a GUID.
bool add_name(std::vector<NameField> fields, GuidNames& names) {
  std::optional<Guid> guid = guid_in_field(fields.front().text);
  const bool guid_is_last = !guid;
  if (guid) {
    fields.erase(fields.begin());
  } else if (guid = guid_in_field(fields.back().text); guid) {
    fields.pop_back();
  } else {
    return false;
  }
  if (fields.empty()) throw InputError("the GUID has no name");
  // A table may have the HCA's column before the host's.
  if (fields.size() > 1 && !fields[1].continues && is_usual_hca_name(fields[0].text) &&
      !is_usual_hca_name(fields[1].text) && guid_is_last) {
    std::swap(fields[0], fields[1]);
  }
  const std::string name = joined_name(fields);
  if (name.size() > kMaxNameLength) {
    throw InputError(fmt::format("the name is over {} bytes long", kMaxNameLength));
  }
  const std::string& known = names.try_emplace(*guid, name).first->second;
  if (known != name) {
    throw InputError(fmt::format("this GUID is already '{}'; remove one line", printable(known)));
  }
  if (names.size() > kMaxDevices) {
    throw InputError(fmt::format("more than the limit of {} names", kMaxDevices));
  }
  return true;
}

// Titles and column headings may come before the first name, but a mistyped GUID is never skipped.
void read_name_line(std::string_view line, GuidNames& names) {
  const std::vector<NameField> fields = name_fields(line);
  const bool is_rule = line.find_first_not_of("`-=|:+ ") == std::string_view::npos;
  if (fields.empty() || is_rule || add_name(fields, names)) return;
  const bool like_guid = fields[0].text.starts_with("0x") || fields[0].text.starts_with("H-");
  if (like_guid || !names.empty()) {
    throw InputError("expected a GUID and a name, such as 0x0002c90300080e84 \"gpu01\"");
  }
}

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
  GuidNames names;
  for_each_line(text, origin, [&names](std::string_view line) { read_name_line(line, names); });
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
