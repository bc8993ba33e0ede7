// JSON as a document tree, over jsoncpp: for what commands print, and for other programs' files.
// Railyard's stored files go through topo/store/codec.h.
#pragma once

#include <json/value.h>

#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "topo/base/error.h"

namespace railyard {

/// Throws InputError that names `origin` and the place of the fault.
Json::Value parse_json(std::string_view text, const std::string& origin);

/// Indented, and ended by a newline.
std::string to_json_text(const Json::Value& value);

/// An array, even an empty one.
template <typename Values>
Json::Value json_list(const Values& values) {
  Json::Value list = Json::arrayValue;
  for (const auto& value : values) list.append(value);
  return list;
}

/// The positions of the set bits, lowest first.
Json::Value json_bits(std::uint64_t bits);

/// A value with the path to it. A null or absent one reads as empty or zero. One of another
/// type throws InputError with the path, what was expected and the advice.
class JsonField {
 public:
  /// A whole document. `advice` says how to get a sound one, and must be a literal.
  JsonField(std::string_view text, const std::string& origin, const char* advice);

  void expect(bool holds, std::string_view what) const;
  bool known() const { return !value_->isNull(); }
  /// No value, at this one's place.
  JsonField absent() const { return {*this, Json::Value::nullSingleton(), path_}; }
  JsonField required() const;
  JsonField operator[](const std::string& key) const;
  /// A list's elements. The list must be there.
  std::vector<JsonField> items(std::size_t most = SIZE_MAX) const;
  std::string text() const;
  /// Never negative.
  template <typename Number>
  Number number() const {
    if (!known()) return 0;
    const bool typed = std::is_integral_v<Number> ? value_->isInt64() : value_->isNumeric();
    expect(typed && value_->asDouble() >= 0 &&
               value_->asDouble() <= static_cast<double>(std::numeric_limits<Number>::max()),
           "a number in range");
    if constexpr (std::is_integral_v<Number>) return static_cast<Number>(value_->asInt64());
    return static_cast<Number>(value_->asDouble());
  }

 private:
  JsonField(const JsonField& parent, const Json::Value& value, std::string path);

  /// Shares the ownership of the whole document.
  std::shared_ptr<const Json::Value> value_;
  std::string path_;
  const char* advice_;
};

}  // namespace railyard
