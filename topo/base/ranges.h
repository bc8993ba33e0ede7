// Lists of numbers as Slurm and the kernel write them, such as "0-3,6".
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace railyard {

struct Range {
  std::uint64_t first = 0;
  std::uint64_t last = 0;
};

/// "4" or "2-4". Empty for anything else, also for a range that runs backward.
std::optional<Range> parse_range(std::string_view text);

/// A list of positions below 64, as bits. Zero for anything else.
std::uint64_t parse_bit_ranges(std::string_view text);

/// The positions of the set bits.
std::string bit_ranges(std::uint64_t bits);

}  // namespace railyard
