#include "topo/base/ranges.h"

#include <fmt/core.h>

#include <bit>

#include "topo/base/bits.h"
#include "topo/base/strings.h"

namespace railyard {

std::optional<Range> parse_range(std::string_view text) {
  const std::size_t dash = text.find('-');
  const auto first = parse_number<std::uint64_t>(trim(text.substr(0, dash)));
  const auto last =
      dash == text.npos ? first : parse_number<std::uint64_t>(trim(text.substr(dash + 1)));
  if (!first || !last || *first > *last) return std::nullopt;
  return Range{*first, *last};
}

std::uint64_t parse_bit_ranges(std::string_view text) {
  std::uint64_t bits = 0;
  for (const std::string_view piece : split(text, ",")) {
    const std::optional<Range> range = parse_range(piece);
    if (!range || range->last >= 64) return 0;
    bits |= first_bits(range->last + 1) & ~first_bits(range->first);
  }
  return bits;
}

std::string bit_ranges(std::uint64_t bits) {
  std::string text;
  while (bits != 0) {
    const int first = std::countr_zero(bits);
    const int length = std::countr_one(bits >> first);
    text += fmt::format("{}{}", text.empty() ? "" : ",", first);
    if (length > 1) text += fmt::format("-{}", first + length - 1);
    bits &= bits + (std::uint64_t{1} << first);
  }
  return text;
}

}  // namespace railyard
