// What a command prints, stated once for people and for JSON.
//
//   View view(style);
//   view.list("changes", changes, [](View& row, const Change& change) {
//     row.column("KIND", "kind", change.kind);
//   });
//   if (changes.empty()) view.say("No changes.");
//   view.print();
//
// A value is text, a flag, a number, a type with a to_string, a type with text() and json(), or an
// optional of those. JSON also takes lists, and records with a visit_fields. A value is turned only
// into the form that is printed.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/base/table.h"
#include "topo/json/json.h"

namespace railyard {

struct ViewStyle {
  bool json = false;
  bool no_header = false;
  bool color = false;
  /// Lines are wrapped to this, unless it is 0.
  std::size_t width = 0;

  /// Text without headings, and without the lines above and below a table.
  bool rows_only() const { return no_header && !json; }
};

struct Hosts {
  std::vector<std::string> names;
  std::string text() const { return compress_hostlist(names); }
  Json::Value json() const { return json_list(names); }
};

struct Bits {
  std::uint64_t bits = 0;
  std::string text() const { return bit_ranges(bits); }
  Json::Value json() const { return json_bits(bits); }
};

/// For a table's last column. In any other value a blank prints as "_", so that scripts can split
/// a row at its blanks.
struct Sentence {
  std::string words;
  std::string text() const { return words; }
  Json::Value json() const { return words; }
};

/// An empty optional is "-" in a table and null in JSON.
template <typename T>
std::optional<T> only_if(bool known, const T& value) {
  return known ? std::optional(value) : std::nullopt;
}

/// A whole output, or one row of a list. Untrusted text is made printable. The names of members
/// must be literals.
class View {
 public:
  explicit View(ViewStyle style) : style_(style) {}
  const ViewStyle& style() const { return style_; }

  // For both forms.

  void column(std::string_view heading, const char* member, const auto& value,
              Tone tone = Tone::Plain) {
    cell(heading, value, tone);
    field(member, value);
  }

  /// Calls fill(row, item) for each item. In text the rows' cells make a table, under the headings
  /// of the first row, and the rows' own lines follow it.
  void list(const char* member, const auto& items, const auto& fill) {
    std::vector<View> rows;
    rows.reserve(std::size(items));
    for (const auto& item : items) {
      View& row = rows.emplace_back(style_);
      row.keeps_headings_ = rows.size() == 1 && !style_.no_header;
      row.cells_.reserve(rows.front().cells_.size());
      fill(row, item);
    }
    add_rows(member, std::move(rows));
  }

  /// Calls fill(part, *item), unless `item` is empty or null. In JSON that makes an object, or
  /// null.
  void object(const char* member, const auto& item, const auto& fill) {
    View part(style_);
    if (item) fill(part, *item);
    field(member, item ? part.json_ : Json::Value());
    text_ += part.text_;
  }

  std::string output() const { return style_.json ? to_json_text(json_) : text_; }
  void print() const { fmt::print("{}", output()); }

  // For text alone.

  template <typename T>
  void cell(std::string_view heading, const T& value, Tone tone = Tone::Plain) {
    if (style_.json) return;
    std::string text = text_of(value);
    if (!std::is_same_v<T, Sentence>) std::ranges::replace(text, ' ', '_');
    cells_.push_back({std::move(text), tone});
    if (keeps_headings_) headings_.push_back({std::string(heading)});
  }

  void table(const auto& items, const auto& fill) {
    if (!style_.json) list("", items, fill);
  }

  /// One line.
  template <typename... Values>
  void say(fmt::format_string<Values...> format, Values&&... values) {
    if (style_.json || style_.no_header) return;
    add_line(fmt::format(format, std::forward<Values>(values)...));
  }

  /// An indented line, unless `text` is empty.
  void labeled(std::string_view label, std::string_view text) {
    constexpr std::size_t kTextStartsAt = 17;
    if (text.empty() || style_.json || style_.no_header) return;
    add_line(fmt::format("  {:15}{}", label, text), kTextStartsAt);
  }

  // For JSON alone. These are named as in topo/store/codec.h, so a stored record can be printed.

  void field(const char* member, const auto& value) {
    if (style_.json) json_[Json::StaticString(member)] = json_of(value);
  }

  void shown(const char* member, const auto& value) { field(member, value); }

  /// Null if it is empty or zero.
  template <typename T>
  void nullable(const char* member, const T& value) {
    value == T{} ? field(member, Json::Value()) : field(member, value);
  }

  /// Left out if it is `usual`.
  void sparse(const char* member, const auto& value, const auto& usual) {
    if (value != usual) field(member, value);
  }

  Json::Value& json() { return json_; }

 private:
  template <typename T>
  static std::string text_of(const T& value) {
    using std::to_string;
    if constexpr (std::is_convertible_v<T, std::string>) {
      return value;
    } else if constexpr (std::is_same_v<T, bool>) {
      return value ? "yes" : "no";
    } else if constexpr (requires { value.has_value(); }) {
      return value ? text_of(*value) : "";
    } else if constexpr (requires { value.text(); }) {
      return value.text();
    } else {
      return to_string(value);
    }
  }

  template <typename T>
  static Json::Value json_of(const T& value) {
    if constexpr (std::is_convertible_v<T, Json::Value>) {
      return value;
    } else if constexpr (requires { value.has_value(); }) {
      return value ? json_of(*value) : Json::Value();
    } else if constexpr (requires { value.json(); }) {
      return value.json();
    } else if constexpr (requires { to_string(value); }) {
      return to_string(value);
    } else if constexpr (requires { value.begin(); }) {
      Json::Value array = Json::arrayValue;
      for (const auto& item : value) array.append(json_of(item));
      return array;
    } else {
      View record({.json = true});
      visit_fields(value, record);
      return std::move(record.json_);
    }
  }

  void add_line(std::string_view line, std::size_t indent = 0) {
    text_ += wrap_line(printable(line), style_.width, indent);
  }

  void add_rows(const char* member, std::vector<View> rows) {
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

  ViewStyle style_;
  Json::Value json_{style_.json ? Json::objectValue : Json::nullValue};
  bool keeps_headings_ = false;
  std::vector<TableCell> headings_;
  std::vector<TableCell> cells_;
  std::string text_;
};

}  // namespace railyard
