#include "topo/base/text.h"

#include <rapidjson/encodedstream.h>

#include <algorithm>
#include <utility>

#include "topo/base/error.h"

namespace railyard {
namespace {

/// A stream as RapidJSON writes to it.
struct TextOutput {
  using Ch = char;
  void Put(char c) { text += c; }  // NOLINT(readability-identifier-naming)
  std::string text;
};

// Removes a control sequence such as ESC [ 1 m, or a window title, whose ESC is already gone.
void skip_escape(std::string_view& text) {
  std::size_t length = 0;
  if (text.starts_with('[')) {
    length = 1;
    while (length < text.size() && text[length] >= ' ' && text[length] < '@') ++length;
    if (length < text.size() && text[length] >= '@') ++length;
  } else if (text.starts_with(']')) {
    length = std::min(text.find_first_of("\a\x1b\r\n"), text.size());
    if (text.substr(length).starts_with('\a')) ++length;
  } else if (text.starts_with('\\')) {
    length = 1;
  }
  text.remove_prefix(length);
}

// Carriage return, escape, DOS's end of file, and zero.
constexpr auto is_mark = [](char c) { return c == '\r' || c == '\x1b' || c == '\x1a' || c == 0; };
constexpr auto is_beyond_ascii = [](char c) { return (c & 0x80) != 0; };

// std::find_if, skipping whole blocks in a form that compilers vectorize.
const char* find_byte(const char* at, const char* end, auto wanted) {
  for (constexpr int kBlock = 32; end - at >= kBlock; at += kBlock) {
    unsigned char any = 0;
    for (int i = 0; i < kBlock; ++i) any |= wanted(at[i]);
    if (any != 0) break;
  }
  return std::find_if(at, end, wanted);
}

}  // namespace

std::string decode_text(std::string bytes) {
  using namespace rapidjson;
  MemoryStream stream(bytes.data(), bytes.size());
  AutoUTFInputStream<unsigned, MemoryStream> input(stream);
  if (input.GetType() == kUTF8) return std::move(bytes.erase(0, input.HasBOM() ? 3 : 0));
  TextOutput output;
  // The input is one character ahead of what it has given.
  while (input.Peek() != 0 || stream.Tell() < bytes.size()) {
    if (!Transcoder<AutoUTF<unsigned>, UTF8<>>::Transcode(input, output)) {
      throw InputError("not valid UTF-16 or UTF-32; save it as UTF-8");
    }
  }
  return std::move(output.text);
}

bool is_utf8(std::string_view text) {
  rapidjson::MemoryStream input(text.data(), text.size());
  for (unsigned character = 0; input.Tell() < text.size();) {
    if (!rapidjson::UTF8<>::Decode(input, &character)) return false;
  }
  return true;
}

std::string plain_lines(std::string text) {
  std::string plain;
  for (std::string_view rest = text;;) {
    const char* mark = find_byte(rest.begin(), rest.end(), is_mark);
    if (mark == rest.end() && rest.size() == text.size()) return text;
    if (plain.empty()) plain.reserve(text.size());
    plain.append(rest.begin(), mark);
    if (mark == rest.end()) return plain;
    rest = {mark + 1, rest.end()};
    if (*mark == '\x1b') {
      skip_escape(rest);
    } else if (*mark == '\r') {
      // A terminal log may repeat a carriage return, and a serial console pads it with a zero.
      while (rest.starts_with('\r') || rest.starts_with('\0')) rest.remove_prefix(1);
      if (!rest.starts_with('\n')) plain += '\n';
    } else if (*mark == '\0') {
      throw InputError("not a text file: line " +
                       std::to_string(1 + std::ranges::count(plain, '\n')) +
                       " holds a zero byte; if the file is compressed, unpack it first, and if it "
                       "is incomplete, save it again");
    }
  }
}

std::string plain_punctuation(std::string text) {
  // A byte order mark stands in the middle of files that were joined.
  constexpr std::pair<std::string_view, std::string_view> kPlain[] = {
      {"\u00a0", " "}, {"\u202f", " "}, {"\u200b", ""},   {"\ufeff", ""},
      {"\u2018", "'"}, {"\u2019", "'"}, {"\u201c", "\""}, {"\u201d", "\""},
      {"\u2011", "-"}, {"\u2013", "-"}, {"\u2014", "-"}};
  std::string plain;
  std::string_view rest = text;
  for (auto at = rest.begin(); (at = find_byte(at, rest.end(), is_beyond_ascii)) != rest.end();) {
    const std::string_view here(at++, rest.end());
    for (const auto& [typographic, replacement] : kPlain) {
      if (!here.starts_with(typographic)) continue;
      plain.append(rest.begin(), here.begin()).append(replacement);
      rest = here.substr(typographic.size());
      at = rest.begin();
    }
  }
  if (rest.size() == text.size()) return text;
  plain += rest;
  return plain;
}

}  // namespace railyard
