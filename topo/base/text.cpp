#include "topo/base/text.h"

#include <rapidjson/encodedstream.h>
#include <uniconv.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <utility>

#include "topo/base/error.h"

namespace railyard {
namespace {

/// libunistring's names, by rapidjson::UTFType. The first means UTF-8, or else Latin-1.
constexpr const char* kEncodings[] = {"autodetect_utf8", "UTF-16LE", "UTF-16BE", "UTF-32LE",
                                      "UTF-32BE"};

std::string convert(rapidjson::UTFType from, std::string_view bytes) {
  std::size_t size = 0;
  const std::unique_ptr<std::uint8_t, void (*)(void*)> text(
      u8_conv_from_encoding(kEncodings[from], iconveh_error, bytes.data(), bytes.size(), nullptr,
                            nullptr, &size),
      std::free);
  if (!text) throw InputError(std::string("not valid ") + kEncodings[from] + "; save it as UTF-8");
  return {reinterpret_cast<const char*>(text.get()), size};
}

void refuse_binary(std::string_view text) {
  constexpr std::string_view kArchives[] = {"\x1f\x8b", "PK\x03\x04", "\xfd\x37zXZ",
                                            "\x28\xb5\x2f\xfd", "BZh91AY"};
  for (const std::string_view magic : kArchives) {
    if (text.starts_with(magic)) throw InputError("the file is compressed; unpack it first");
  }
  std::size_t zero = text.find('\0');
  // Telnet and serial consoles pad a carriage return with a zero.
  while (zero != std::string_view::npos && zero > 0 && text[zero - 1] == '\r') {
    zero = text.find('\0', zero + 1);
  }
  if (zero == std::string_view::npos) return;
  if (zero > 0 && text.find_first_not_of('\0', zero) == std::string_view::npos) {
    throw InputError("the file is incomplete: it ends in zero bytes; save it again");
  }
  const auto line = 1 + std::count(text.begin(), text.begin() + zero, '\n');
  throw InputError("not a text file: line " + std::to_string(line) + " holds a zero byte");
}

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

// Carriage return, escape, and DOS's end of file.
constexpr auto is_mark = [](char c) { return c == '\r' || c == '\x1b' || c == '\x1a'; };
constexpr auto is_beyond_ascii = [](char c) { return (c & 0x80) != 0; };
constexpr auto is_unusual = [](char c) { return is_mark(c) || is_beyond_ascii(c); };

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

std::string to_utf8(std::string_view line) {
  // Without the newline, a last letter of Latin-1 would pass for the start of a UTF-8 character.
  std::string text = convert(rapidjson::kUTF8, std::string(line) + '\n');
  text.pop_back();
  return text;
}

std::string decode_text(std::string bytes) {
  const std::string head = bytes.substr(0, 4) + "    ";
  rapidjson::MemoryStream stream(head.data(), head.size());
  const rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> start(stream);
  if (start.GetType() != rapidjson::kUTF8) bytes = convert(start.GetType(), bytes);
  if (start.HasBOM()) bytes.erase(0, std::string_view("\ufeff").size());
  refuse_binary(bytes);

  std::string clean;
  for (std::string_view text = bytes;;) {
    const char* plain = find_byte(text.begin(), text.end(), is_unusual);
    if (plain == text.end() && text.size() == bytes.size()) return bytes;
    if (clean.empty()) clean.reserve(bytes.size());
    clean.append(text.begin(), plain);
    text = {plain, text.end()};
    if (text.empty()) return clean;
    if (!is_mark(text[0])) {
      // Line by line, since files that were joined may differ in their encoding.
      const auto end = std::ranges::find_if(text, [](char c) { return is_mark(c) || c == '\n'; });
      clean += to_utf8({text.begin(), end});
      text = {end, text.end()};
    } else if (text[0] == '\r') {
      // A terminal log may end a line in several carriage returns.
      while (text.starts_with('\r') || text.starts_with('\0')) text.remove_prefix(1);
      if (!text.starts_with('\n')) clean += '\n';
    } else {
      const bool escape = text[0] == '\x1b';
      text.remove_prefix(1);
      if (escape) skip_escape(text);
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
