// JSON without a document tree. jsoncpp's needs many times a file's size in memory, which
// slurmctld cannot spare, and most of the time that it takes to read a folder of files.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace railyard {

/// Appends `value`, which is UTF-8, as a JSON string in pure ASCII that is also safe inside an HTML
/// script element.
void append_json_string(std::string& text, std::string_view value);

/// Reads one JSON text from front to back. A call that does not find what it expects throws
/// InputError with the origin and the line. The text must outlive the cursor.
class JsonCursor {
 public:
  JsonCursor(std::string_view text, std::string origin);

  /// `open` is '{' or '['. Then call next() before each member or element, until it gives false.
  void enter(char open);
  /// `close` is '}' or ']'.
  bool next(char close);
  /// A member's name and its colon. The view lasts until the next string is read.
  std::string_view key();
  /// The view lasts until the next string is read.
  std::string_view string();
  /// A number, true, false or null, as it is spelled.
  std::string_view literal();
  /// The first character of what comes next.
  char peek() { return at_ != end_ && *at_ > ' ' ? *at_ : skip_space(); }
  /// Takes a null if that is what comes next.
  bool take_null();
  void skip_value();
  void expect_end();
  [[noreturn]] void fail(std::string_view cause) const;

 private:
  char skip_space();
  void expect(char c) {
    if (peek() != c) fail_to_find(c);
    ++at_;
  }
  [[noreturn]] void fail_to_find(char c) const;

  const char* begin_;
  const char* at_;
  const char* end_;
  std::string origin_;
  std::string unescaped_;
  std::size_t depth_ = 0;
  bool just_entered_ = false;
};

}  // namespace railyard
