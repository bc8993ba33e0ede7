#include "topo/base/text.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "topo/base/error.h"

namespace railyard {
namespace {

using namespace std::string_view_literals;

constexpr char32_t kReplacement = 0xfffd;
constexpr char32_t kLastCharacter = 0x10ffff;

bool is_surrogate(char32_t unit) { return unit >= 0xd800 && unit <= 0xdfff; }

struct WideEncoding {
  std::size_t unit_bytes;
  bool big_endian;
};

std::optional<WideEncoding> wide_encoding_of(std::string_view bytes) {
  if (bytes.starts_with("\xff\xfe\0\0"sv)) return WideEncoding{4, false};
  if (bytes.starts_with("\0\0\xfe\xff"sv)) return WideEncoding{4, true};
  if (bytes.starts_with("\xff\xfe")) return WideEncoding{2, false};
  if (bytes.starts_with("\xfe\xff")) return WideEncoding{2, true};
  // Without a mark, UTF-16 shows in that every other byte of ASCII is zero.
  const std::size_t units = std::min<std::size_t>(bytes.size() / 2, 256);
  std::size_t zeros[2] = {0, 0};
  for (std::size_t i = 0; i < units * 2; ++i) zeros[i % 2] += bytes[i] == '\0' ? 1 : 0;
  if (zeros[0] == 0 && zeros[1] > units / 2) return WideEncoding{2, false};
  if (zeros[1] == 0 && zeros[0] > units / 2) return WideEncoding{2, true};
  return std::nullopt;
}

std::string wide_to_utf8(std::string_view bytes, WideEncoding encoding) {
  const std::size_t size = encoding.unit_bytes;
  const auto unit_at = [&](std::size_t at) {
    char32_t unit = 0;
    for (std::size_t i = 0; i < size && at + size <= bytes.size(); ++i) {
      const std::size_t byte = encoding.big_endian ? i : size - 1 - i;
      unit = unit << 8 | static_cast<unsigned char>(bytes[at + byte]);
    }
    return unit;
  };
  std::string text;
  text.reserve(bytes.size() / size);
  for (std::size_t at = 0; at + size <= bytes.size(); at += size) {
    char32_t character = unit_at(at);
    if (character >> 10 == 0xd800 >> 10 && unit_at(at + size) >> 10 == 0xdc00 >> 10) {
      at += size;
      character = 0x10000 + ((character & 0x3ff) << 10 | (unit_at(at) & 0x3ff));
    }
    append_utf8(text, character);
  }
  return text;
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

std::size_t plain_length(std::string_view text) {
  const char* end = text.data() + text.size();
  const char* at = text.data();
  while (at != end && ((*at >= ' ' && *at <= '~') || *at == '\n' || *at == '\t')) ++at;
  return at - text.data();
}

void append_cleaned(std::string& clean, std::string_view& text) {
  const char32_t character = take_character(text);
  switch (character) {
    case '\r':
      // A terminal log may end a line in several carriage returns.
      while (text.starts_with('\r') || text.starts_with('\0')) text.remove_prefix(1);
      if (!text.starts_with('\n')) clean += '\n';
      break;
    case 0x1b:
      skip_escape(text);
      break;
    case 0x1a:    // DOS's end of file
    case 0x200b:  // zero-width space
    case 0xfeff:  // byte order mark, also between files that were joined
      break;
    case 0xa0:
    case 0x202f:
      clean += ' ';
      break;
    // What word processors and mail programs make of quotes and dashes.
    case 0x2018:
    case 0x2019:
      clean += '\'';
      break;
    case 0x201c:
    case 0x201d:
      clean += '"';
      break;
    case 0x2011:
    case 0x2013:
    case 0x2014:
      clean += '-';
      break;
    default:
      append_utf8(clean, character);
  }
}

}  // namespace

char32_t take_character(std::string_view& text) {
  constexpr char32_t kLeastOfLength[] = {0, 0, 0x80, 0x800, 0x10000};
  const auto lead = static_cast<unsigned char>(text[0]);
  const std::size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  bool valid = lead >= 0xc0 && lead < 0xf8 && length <= text.size();
  char32_t character = lead & (0x7f >> length);
  for (std::size_t i = 1; valid && i < length; ++i) {
    valid = (text[i] & 0xc0) == 0x80;
    character = character << 6 | (text[i] & 0x3f);
  }
  valid = valid && character >= kLeastOfLength[length] && character <= kLastCharacter &&
          !is_surrogate(character);
  text.remove_prefix(valid ? length : 1);
  return valid ? character : lead;
}

void append_utf8(std::string& text, char32_t character) {
  if (character > kLastCharacter || is_surrogate(character)) character = kReplacement;
  if (character < 0x80) {
    text += static_cast<char>(character);
    return;
  }
  const int following = character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;
  text += static_cast<char>(0xff80 >> following | character >> 6 * following);
  for (int i = following - 1; i >= 0; --i) {
    text += static_cast<char>(0x80 | (character >> 6 * i & 0x3f));
  }
}

std::string decode_text(std::string bytes) {
  if (const auto encoding = wide_encoding_of(bytes)) bytes = wide_to_utf8(bytes, *encoding);
  refuse_binary(bytes);
  if (plain_length(bytes) == bytes.size()) return bytes;
  std::string clean;
  clean.reserve(bytes.size());
  for (std::string_view text = bytes; !text.empty();) {
    const std::size_t plain = plain_length(text);
    clean.append(text.substr(0, plain));
    text.remove_prefix(plain);
    if (!text.empty()) append_cleaned(clean, text);
  }
  return clean;
}

}  // namespace railyard
