// Small operations on ASCII text, independent of the locale.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace railyard {

std::string_view trim(std::string_view text);

std::string to_lower(std::string_view text);

inline bool starts_with_digit(std::string_view text) {
  return !text.empty() && text[0] >= '0' && text[0] <= '9';
}

/// The non-empty pieces between any of the separators.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);

/// Compares runs of digits by value, so that n2 precedes n10.
bool natural_less(std::string_view a, std::string_view b);

/// Untrusted text made safe for one line of a terminal or log: all but printable ASCII becomes '?'.
std::string printable(std::string_view text);

/// The whole of `text` as a decimal number that fits in a Number.
template <typename Number>
std::optional<Number> parse_number(std::string_view text) {
  Number value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc{} || stop != end) return std::nullopt;
  return value;
}

/// FNV-1a of 32 or 64 bits. Use it for what is stored, since std::hash may change between builds.
template <typename Word>
Word stable_hash(std::string_view text) {
  constexpr bool kWide = sizeof(Word) == sizeof(std::uint64_t);
  Word hash = kWide ? 0xcbf29ce484222325 : 0x811c9dc5;
  for (const unsigned char c : text) hash = (hash ^ c) * (kWide ? 0x100000001b3U : 0x1000193U);
  return hash;
}

/// Removes the first line from `text`, and returns it without its end.
inline std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

/// `text` as one word of a shell command, whatever it holds.
inline std::string single_quoted(std::string_view text) {
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return word + "'";
}

}  // namespace railyard
