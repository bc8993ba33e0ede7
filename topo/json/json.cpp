#include "topo/json/json.h"

#include <fmt/format.h>
#include <json/reader.h>
#include <json/writer.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "topo/base/bits.h"
#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/strings.h"
#include "topo/json/json_stream.h"

namespace railyard {

namespace {

constexpr std::string_view kEndsEarly = "the file is incomplete";

bool needs_no_escape(char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\' && c != '<'; }

constexpr auto is_json_space = [](char c) {
  return c == ' ' || c == '\n' || c == '\t' || c == '\r';
};

constexpr auto is_plain_string_byte = [](char c) {
  return c != '"' && c != '\\' && (c & ~0x1f) != 0;
};

// A loop over the cursor's own pointer would store it at each byte, since a char may alias it.
const char* skip_while(const char* at, const char* end, auto holds) {
  while (at != end && holds(*at)) ++at;
  return at;
}

constexpr auto is_literal_byte = [](char c) {
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || c == '-' || c == '+' || c == '.' ||
         c == 'E';
};

}  // namespace

void append_json_string(std::string& text, std::string_view value) {
  if (std::all_of(value.begin(), value.end(), needs_no_escape)) {
    text.append(1, '"').append(value) += '"';
    return;
  }
  // jsoncpp would take the bytes after a stray one for the rest of a character.
  if (!is_utf8(value)) return append_json_string(text, printable(value));
  static const Json::StreamWriterBuilder kWriter;
  for (const char c : Json::writeString(kWriter, std::string(value))) {
    text += c == '<' ? "\\u003c" : std::string(1, c);
  }
}

JsonCursor::JsonCursor(std::string_view text, std::string origin)
    : begin_(text.data()), at_(begin_), end_(begin_ + text.size()), origin_(std::move(origin)) {}

void JsonCursor::fail(std::string_view cause) const {
  throw InputError(fmt::format("{}:{}: {}", origin_, 1 + std::count(begin_, at_, '\n'), cause));
}

char JsonCursor::skip_space() {
  at_ = skip_while(at_, end_, is_json_space);
  if (at_ == end_) fail(kEndsEarly);
  return *at_;
}

void JsonCursor::fail_to_find(char c) const {
  fail(fmt::format("expected {} in the JSON, not {}", c, printable({at_, 1})));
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

std::string_view JsonCursor::string() {
  expect('"');
  const char* start = at_;
  bool escaped = false;
  at_ = skip_while(at_, end_, is_plain_string_byte);
  for (; at_ != end_ && *at_ != '"'; ++at_) {
    if ((*at_ & ~0x1f) == 0) fail("a string is not closed");
    if (*at_ != '\\') continue;
    escaped = true;
    if (++at_ == end_) break;
  }
  if (at_ == end_) fail(kEndsEarly);
  const std::string_view spelled(start, at_++ - start);
  if (!escaped) return spelled;
  try {
    return unescaped_ = parse_json(fmt::format("[\"{}\"]", spelled), origin_)[0].asString();
  } catch (const InputError&) {
    fail("bad escape in a string");
  }
}

std::string_view JsonCursor::literal() {
  peek();
  const char* start = at_;
  at_ = skip_while(at_, end_, is_literal_byte);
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

// Document trees

Json::Value parse_json(std::string_view text, const std::string& origin) {
  if (trim(text).empty()) throw InputError(origin + ": the file is empty");
  Json::CharReaderBuilder builder;
  Json::CharReaderBuilder::strictMode(&builder.settings_);
  builder["stackLimit"] = 64;
  const std::unique_ptr<Json::CharReader> reader(builder.newCharReader());
  Json::Value value;
  std::string errors;
  try {
    if (reader->parse(text.data(), text.data() + text.size(), &value, &errors)) return value;
  } catch (const Json::Exception& error) {
    errors = error.what();
  }
  const std::string cause = fmt::format("{}", fmt::join(split(errors, " *\n"), " "));
  throw InputError(fmt::format("{}: not valid JSON: {}", origin, printable(cause.substr(0, 120))));
}

std::string to_json_text(const Json::Value& value) {
  Json::StreamWriterBuilder builder;
  builder["indentation"] = "  ";
  builder["enableYAMLCompatibility"] = true;
  builder["precision"] = 15;
  return Json::writeString(builder, value) + "\n";
}

Json::Value json_bits(std::uint64_t bits) {
  Json::Value list = Json::arrayValue;
  for_each_bit(bits, [&list](std::uint32_t bit) { list.append(bit); });
  return list;
}

}  // namespace railyard
