#include "daemon/railyard/views/show_parts.h"

#include <bit>

namespace railyard {

std::vector<std::uint32_t> bit_numbers(std::uint64_t bits) {
  std::vector<std::uint32_t> numbers;
  for (; bits != 0; bits &= bits - 1) numbers.push_back(std::countr_zero(bits));
  return numbers;
}

std::string number_ranges(const std::vector<std::uint32_t>& numbers) {
  std::string text;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    text.append(first > 0 ? "," : "").append(std::to_string(numbers[first]));
    if (last > first) text.append("-").append(std::to_string(numbers[last]));
  }
  return text;
}

Tone tone_of(Health health) {
  if (health == Health::Ok) return Tone::Good;
  return health < Health::Dead ? Tone::Warning : Tone::Bad;
}

}  // namespace railyard
