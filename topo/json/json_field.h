// The checked reader of JSON documents.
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

/// A later Railyard wrote the file, so it must be left alone.
class NewerFormat : public InputError {
 public:
  using InputError::InputError;
};

/// A value with the path to it. A null or absent one reads as empty, zero or false. One of another
/// type throws InputError with the path, what was expected and the advice.
class JsonField {
 public:
  /// A whole document. `advice` says how to get a sound one, and must be a literal.
  JsonField(std::string_view text, const std::string& origin, const char* advice);

  /// Requires a "version" from 1 to `newest`. Throws NewerFormat for a later one.
  void check_version(std::uint32_t newest) const;
  void expect(bool holds, std::string_view what) const;
  bool known() const { return !value_->isNull(); }
  bool is_list() const { return value_->isArray(); }
  bool is_object() const { return value_->isObject(); }
  /// No value, at this one's place.
  JsonField absent() const { return {*this, Json::Value::nullSingleton(), path_}; }
  JsonField required() const;
  JsonField operator[](const std::string& key) const;
  /// An object's member names, and a list's elements. Either must be there.
  std::vector<std::string> keys() const;
  std::vector<JsonField> items(std::size_t most = SIZE_MAX) const;
  std::string text() const;
  bool flag() const;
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
  /// The value up to `last` that `spell` spells this way.
  template <typename Enum, typename Spell>
  Enum word(Enum last, Spell spell) const {
    int index = 0;
    while (index <= static_cast<int>(last) && spell(static_cast<Enum>(index)) != text()) ++index;
    expect(index <= static_cast<int>(last), std::string("a word such as ").append(spell(last)));
    return static_cast<Enum>(index);
  }
  template <typename Enum>
  Enum word(Enum last) const {
    return word(last, [](Enum value) { return to_string(value); });
  }

 private:
  JsonField(const JsonField& parent, const Json::Value& value, std::string path);

  /// Shares the ownership of the whole document.
  std::shared_ptr<const Json::Value> value_;
  std::string path_;
  const char* advice_;
};

}  // namespace railyard
