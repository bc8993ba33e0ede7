// The one reader and writer of stored JSON. It builds no document tree, and each record states its
// members once for both directions, in a function that calls a visitor:
//
//   void visit_fields(RecordOf<Trunk> auto& trunk, auto& visitor) { visitor.field("a", trunk.a); }
//
//   Call                          It is written               If a file lacks it or has null
//   field(name, value)            always                      an error, but null suits an optional
//   optional(name, value)         always                      the value stays
//   nullable(name, value)         as null if empty or zero    the value stays
//   sparse(name, value, usual)    unless it is `usual`        it is `usual`
//   nested(name, present, visit)  if `present`, as an object  the values stay
//   shown(name, value)            always                      it is never read
//
// A value is text, a flag, a number that is not negative, a type with a spelling_of, another
// record, or an optional, a vector or a map from text of those. Other enumerations are numbers.
// Readers skip the members that they do not know.
#pragma once

#include <charconv>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/strings.h"
#include "topo/json/json_stream.h"

namespace railyard {

/// T is Record, const or not.
template <typename T, typename Record>
concept RecordOf = std::same_as<std::remove_const_t<T>, Record>;

/// A type is stored as a string if spelling_of(T) gives one of these. `write` gives text that needs
/// no escapes, and `read` an empty optional for text that it does not know.
template <typename T, typename Write, typename Read>
struct Spelling {
  /// For messages.
  T example;
  Write write;
  Read read;
};
template <typename T, typename Write, typename Read>
Spelling(T, Write, Read) -> Spelling<T, Write, Read>;

/// For an enumeration that ends with `last`. `unknown` stands for the words of a later release.
template <typename Enum>
auto words_up_to(Enum last, auto spell, std::type_identity_t<std::optional<Enum>> unknown = {}) {
  return Spelling{last, spell, [=](std::string_view text) {
                    for (int i = 0; i <= static_cast<int>(last); ++i) {
                      if (spell(static_cast<Enum>(i)) == text)
                        return std::optional(static_cast<Enum>(i));
                    }
                    return unknown;
                  }};
}

/// The same for `words` in the enumeration's order.
template <typename Enum>
auto words_in(std::span<const std::string_view> words, std::optional<Enum> unknown = {}) {
  const auto spell = [words](Enum value) { return words[static_cast<std::size_t>(value)]; };
  return words_up_to(static_cast<Enum>(words.size() - 1), spell, unknown);
}

template <typename T>
concept Spelled = requires(T value) {
  spelling_of(value);
};

enum class JsonLayout : std::uint8_t {
  /// A line for each value. It survives `srun --label`, which breaks long lines.
  Indented,
  /// A line for each member and each element of the outermost lists, which suits diff and grep.
  Rows,
  OneLine,
};

/// A kind of stored file.
struct JsonFormat {
  /// Such as "map", for messages.
  std::string_view noun;
  /// How to get a sound file.
  std::string_view advice;
  /// The one that is written. All from 1 up to it are read.
  std::uint32_t version = 1;
  std::string_view version_member = "version";
  /// The member "format", where the file has one.
  std::string_view name;
  JsonLayout layout = JsonLayout::Indented;
  std::size_t longest_list = kMaxDevices * 4;

  /// Throws InputError with the advice.
  [[noreturn]] void refuse(const std::string& origin, std::string_view cause) const;
};

/// A later Railyard wrote the file, so it must be left alone.
class NewerFormat : public InputError {
 public:
  using InputError::InputError;
};

class RecordWriter {
 public:
  explicit RecordWriter(JsonLayout layout) : layout_(layout) {}

  void field(std::string_view name, const auto& value) {
    begin_member(name);
    write(value);
  }
  void optional(std::string_view name, const auto& value) { field(name, value); }
  void shown(std::string_view name, const auto& value) { field(name, value); }
  template <typename T>
  void nullable(std::string_view name, const T& value) {
    if (value != T{}) return field(name, value);
    field(name, std::optional<bool>());
  }
  void sparse(std::string_view name, const auto& value, const auto& usual) {
    if (value != usual) field(name, value);
  }
  void nested(std::string_view name, bool present, const auto& visit) {
    if (!present) return;
    begin_member(name);
    write_object(visit);
  }

  void write_object(const auto& visit) {
    open('{');
    visit(*this);
    close('}');
  }
  std::string text() && { return std::move(text_ += '\n'); }

 private:
  void open(char bracket);
  void close(char bracket);
  void begin_item();
  void begin_member(std::string_view name);

  void write(const std::string& value) { append_json_string(text_, value); }
  void write(bool value) { text_ += value ? "true" : "false"; }

  template <typename T>
  void write(const std::optional<T>& value) {
    if (value) return write(*value);
    text_ += "null";
  }

  template <typename T>
  void write(const std::vector<T>& values) {
    open('[');
    for (const T& value : values) {
      begin_item();
      write(value);
    }
    close(']');
  }

  template <typename T>
  void write(const std::map<std::string, T>& values) {
    open('{');
    for (const auto& [key, value] : values) {
      begin_item();
      write(key);
      text_ += layout_ == JsonLayout::Indented ? ": " : ":";
      write(value);
    }
    close('}');
  }

  template <typename T>
  void write(const T& value) {
    if constexpr (Spelled<T>) {
      text_ += '"';
      text_ += spelling_of(value).write(value);
      text_ += '"';
    } else if constexpr (std::is_enum_v<T>) {
      write(static_cast<std::uint64_t>(value));
    } else if constexpr (std::is_arithmetic_v<T>) {
      if (!std::isfinite(value)) return write(std::optional<bool>());
      char digits[32];
      text_.append(digits, std::to_chars(digits, digits + sizeof digits, value).ptr);
    } else {
      write_object([&](auto& visitor) { visit_fields(value, visitor); });
    }
  }

  JsonLayout layout_;
  std::string text_;
  std::size_t depth_ = 0;
};

class RecordReader {
 public:
  RecordReader(const JsonFormat& format, std::string_view text, const std::string& origin)
      : format_(format), json_(text, origin) {}

  void read_document(const auto& visit) {
    read_object(visit);
    json_.expect_end();
  }
  /// For another program's JSON, which has no header.
  void read_whole(auto& value) {
    read(value);
    json_.expect_end();
  }
  /// After a failure, the value at fault, such as ".gpus[0].distances".
  const std::string& path() const { return path_; }

 private:
  /// Bit i stands for an object's field i, in the order of its visit.
  using FieldSet = std::uint64_t;

  /// Reads one member into the field of its name, if there is one. Once these calls are inlined,
  /// the key is compared with constants, which is what makes a large map quick to load.
  struct MemberVisitor {
    [[gnu::always_inline]] void field(std::string_view name, auto& value) {
      if (is_next(name)) take(name, [&] { reader.read(value); });
    }
    [[gnu::always_inline]] void optional(std::string_view name, auto& value) {
      if (is_next(name) && !reader.json_.take_null()) take(name, [&] { reader.read(value); });
    }
    [[gnu::always_inline]] void nullable(std::string_view name, auto& value) {
      optional(name, value);
    }
    [[gnu::always_inline]] void sparse(std::string_view name, auto& value, const auto&) {
      optional(name, value);
    }
    [[gnu::always_inline]] void nested(std::string_view name, bool /*present*/, const auto& visit) {
      if (is_next(name) && !reader.json_.take_null())
        take(name, [&] { reader.read_object(visit); });
    }
    void shown(std::string_view, const auto&) {}

    [[gnu::always_inline]] bool is_next(std::string_view name) {
      ++visited;
      if (found || key.size() != name.size()) return false;
      found = std::memcmp(key.data(), name.data(), name.size()) == 0;
      return found;
    }
    [[gnu::always_inline]] void take(std::string_view name, const auto& read) {
      const FieldSet bit = FieldSet{1} << (visited - 1);
      if ((seen & bit) != 0) reader.fail_member(name, "stands twice");
      seen |= bit;
      reader.at(name, read);
    }

    RecordReader& reader;
    FieldSet& seen;
    std::string_view key;
    unsigned visited = 0;
    bool found = false;
  };

  /// Deals with the fields that an object did not have.
  struct AbsenceVisitor {
    void field(std::string_view name, const auto&) {
      if (is_absent()) reader.fail_member(name, "is missing");
    }
    void optional(std::string_view, const auto&) { is_absent(); }
    void nullable(std::string_view, const auto&) { is_absent(); }
    void sparse(std::string_view, auto& value, const auto& usual) {
      if (is_absent()) value = usual;
    }
    void nested(std::string_view, bool, const auto&) { is_absent(); }
    void shown(std::string_view, const auto&) {}

    bool is_absent() { return (std::exchange(seen, seen >> 1) & 1) == 0; }

    const RecordReader& reader;
    FieldSet seen;
  };

  [[noreturn]] void fail_member(std::string_view name, std::string_view fault) const;
  [[noreturn]] void fail_value(std::string_view expected, std::string_view text) const;
  void prepend_to_path(std::string_view member);
  void prepend_to_path(std::size_t index);

  // The path is put together on the way out of a failure, so a sound file does not pay for it.
  void at(auto step, const auto& read) {
    try {
      read();
    } catch (const InputError&) {
      prepend_to_path(step);
      throw;
    }
  }

  void read_object(const auto& visit) {
    FieldSet seen = 0;
    json_.enter('{');
    while (json_.next('}')) {
      MemberVisitor member{*this, seen, json_.key()};
      visit(member);
      if (!member.found) json_.skip_value();
    }
    AbsenceVisitor absence{*this, seen};
    visit(absence);
  }

  void read(std::string& value) { value = json_.string(); }
  void read(bool& value);

  template <typename T>
  void read(std::optional<T>& value) {
    if (!json_.take_null()) read(value.emplace());
  }

  template <typename T>
  void read(std::vector<T>& values) {
    json_.enter('[');
    while (json_.next(']')) {
      if (values.size() == format_.longest_list) json_.fail("the list is too long");
      at(values.size(), [&] { read(values.emplace_back()); });
    }
  }

  template <typename T>
  void read(std::map<std::string, T>& values) {
    json_.enter('{');
    while (json_.next('}')) {
      const auto entry = values.try_emplace(std::string(json_.key()));
      if (!entry.second) fail_member(entry.first->first, "stands twice");
      at(std::string_view(entry.first->first), [&] { read(entry.first->second); });
    }
  }

  template <typename T>
  void read(T& value) {
    if constexpr (Spelled<T>) {
      const auto spelling = spelling_of(value);
      const std::string_view text = json_.string();
      const std::optional<T> known = spelling.read(text);
      if (!known)
        fail_value("a value such as " + std::string(spelling.write(spelling.example)), text);
      value = *known;
    } else if constexpr (std::is_enum_v<T>) {
      std::underlying_type_t<T> number = 0;
      read(number);
      value = T{number};
    } else if constexpr (std::is_arithmetic_v<T>) {
      std::string_view text = json_.literal();
      // JSON has one kind of number, so other programs may write a whole one with a point.
      if (text.ends_with(".0")) text.remove_suffix(2);
      const std::optional<T> number = parse_number<T>(text);
      if (!number || !std::isfinite(*number) || *number < T{})
        fail_value("a number in range", text);
      value = *number;
    } else {
      read_object([&](auto& visitor) { visit_fields(value, visitor); });
    }
  }

  const JsonFormat& format_;
  JsonCursor json_;
  std::string path_;
};

/// The members that tell a file's format.
struct JsonHeader {
  std::string name;
  std::uint32_t version = 0;

  void visit(const JsonFormat& format, auto& visitor) {
    visitor.sparse("format", name, "");
    visitor.optional(format.version_member, version);
  }
  /// Throws unless this release reads such a file.
  void check(const JsonFormat& format, const std::string& origin) const;
};

/// Throws the best explanation of why `text` failed at `path`.
[[noreturn]] void explain_failure(const JsonFormat& format, std::string_view text,
                                  const std::string& origin, const InputError& error,
                                  const std::string& path);

/// The object that visit_fields(record..., visitor) describes, with a line end. Equal records give
/// equal text.
std::string to_stored_json(const JsonFormat& format, const auto&... record) {
  RecordWriter writer(format.layout);
  writer.write_object([&](auto& visitor) {
    JsonHeader{std::string(format.name), format.version}.visit(format, visitor);
    visit_fields(record..., visitor);
  });
  return std::move(writer).text();
}

/// Reads that object into records that are new, and gives its version. Throws NewerFormat, or
/// InputError with the origin, the line, the member and the format's advice.
std::uint32_t read_stored_json(const JsonFormat& format, std::string_view text,
                               const std::string& origin, auto&... record) {
  JsonHeader header;
  RecordReader reader(format, text, origin);
  try {
    reader.read_document([&](auto& visitor) {
      header.visit(format, visitor);
      visit_fields(record..., visitor);
    });
  } catch (const InputError& error) {
    explain_failure(format, text, origin, error, reader.path());
  }
  header.check(format, origin);
  return header.version;
}

/// The same from a file. False if there is no such file.
bool load_stored_json(const JsonFormat& format, const std::string& path, auto& record) {
  if (stamp_of(path).error == ENOENT) return false;
  read_stored_json(format, read_text_file(path), path, record);
  return true;
}

}  // namespace railyard
