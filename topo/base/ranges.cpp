#include "topo/base/ranges.h"

#include <fmt/core.h>

#include <bit>

namespace railyard {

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
