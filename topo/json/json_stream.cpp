#include "topo/json/json_stream.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/base/text.h"

namespace railyard {
namespace {

constexpr std::string_view kEndsEarly = "the file is incomplete";

bool needs_no_escape(char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\' && c != '<'; }

bool is_literal_byte(char c) {
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || c == '-' || c == '+' || c == '.' ||
         c == 'E';
}

}  // namespace

void append_json_string(std::string& text, std::string_view value) {
  const auto append_unit = [&text](unsigned unit) { text += fmt::format("\\u{:04x}", unit); };
  text += '"';
  if (std::all_of(value.begin(), value.end(), needs_no_escape)) text += std::exchange(value, {});
  while (!value.empty()) {
    const char first = value[0];
    const char32_t character = take_character(value);
    if (needs_no_escape(first)) {
      text += first;
    } else if (first == '"' || first == '\\') {
      text.append({'\\', first});
    } else if (character < 0x10000) {
      append_unit(character);
    } else {
      append_unit(0xd800 + ((character - 0x10000) >> 10));
      append_unit(0xdc00 + (character & 0x3ff));
    }
  }
  text += '"';
}

JsonCursor::JsonCursor(std::string_view text, std::string origin)
    : begin_(text.data()), at_(begin_), end_(begin_ + text.size()), origin_(std::move(origin)) {}

void JsonCursor::fail(std::string_view cause) const {
  throw InputError(fmt::format("{}:{}: {}", origin_, 1 + std::count(begin_, at_, '\n'), cause));
}

char JsonCursor::peek() {
  while (at_ != end_ && (*at_ == ' ' || *at_ == '\n' || *at_ == '\t' || *at_ == '\r')) ++at_;
  if (at_ == end_) fail(kEndsEarly);
  return *at_;
}

void JsonCursor::expect(char c) {
  if (peek() != c) fail(fmt::format("expected {} in the JSON, not {}", c, printable({at_, 1})));
  ++at_;
}

void JsonCursor::enter(char open) {
  constexpr std::size_t kMaxDepth = 64;
  expect(open);
  if (++depth_ > kMaxDepth) fail("the JSON is nested too deeply");
  just_entered_ = true;
}

bool JsonCursor::next(char close) {
  const bool first = just_entered_;
  just_entered_ = false;
  if (peek() == close) {
    ++at_;
    --depth_;
    return false;
  }
  if (!first) expect(',');
  return true;
}

std::string_view JsonCursor::key() {
  const std::string_view name = string();
  expect(':');
  return name;
}

char32_t JsonCursor::escaped_unit() {
  if (end_ - at_ < 4) fail(kEndsEarly);
  unsigned unit = 0;
  if (std::from_chars(at_, at_ + 4, unit, 16).ptr != at_ + 4) fail("bad \\u escape in a string");
  at_ += 4;
  return unit;
}

char32_t JsonCursor::escaped_character() {
  if (at_ == end_) fail(kEndsEarly);
  const char letter = *at_++;
  const std::size_t simple = std::string_view("\"\\/bfnrt").find(letter);
  if (simple != std::string_view::npos) return "\"\\/\b\f\n\r\t"[simple];
  if (letter != 'u') fail("bad escape in a string");
  const char32_t high = escaped_unit();
  if (high >> 10 != 0xd800 >> 10 || !std::string_view(at_, end_ - at_).starts_with("\\u")) {
    return high;
  }
  at_ += 2;
  return 0x10000 + ((high & 0x3ff) << 10 | (escaped_unit() & 0x3ff));
}

std::string_view JsonCursor::string() {
  expect('"');
  unescaped_.clear();
  for (;;) {
    const char* start = at_;
    while (at_ != end_ && *at_ != '"' && *at_ != '\\' && (*at_ & ~0x1f) != 0) ++at_;
    const std::string_view plain(start, at_ - start);
    if (at_ == end_) fail(kEndsEarly);
    if (*at_ != '"' && *at_ != '\\') fail("a string is not closed");
    if (*at_++ == '"') return unescaped_.empty() ? plain : unescaped_.append(plain);
    unescaped_.append(plain);
    append_utf8(unescaped_, escaped_character());
  }
}

std::string_view JsonCursor::literal() {
  peek();
  const char* start = at_;
  while (at_ != end_ && is_literal_byte(*at_)) ++at_;
  if (at_ == end_) fail(kEndsEarly);
  if (at_ == start) fail("expected a number, true or false");
  return {start, static_cast<std::size_t>(at_ - start)};
}

bool JsonCursor::take_null() {
  if (peek() != 'n') return false;
  if (literal() != "null") fail("expected a JSON value");
  return true;
}

void JsonCursor::skip_value() {
  const char first = peek();
  if (first == '"') {
    string();
  } else if (first == '{' || first == '[') {
    enter(first);
    while (next(first == '{' ? '}' : ']')) {
      if (first == '{') key();
      skip_value();
    }
  } else {
    const std::string_view word = literal();
    const bool known = word == "true" || word == "false" || word == "null";
    if (!known && !parse_number<double>(word)) fail("expected a JSON value");
  }
}

void JsonCursor::expect_end() {
  if (!trim({at_, static_cast<std::size_t>(end_ - at_)}).empty()) fail("text follows the JSON");
}

}  // namespace railyard
