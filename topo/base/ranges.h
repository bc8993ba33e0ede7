// Lists of numbers as Slurm and the kernel write them, such as "0-3,6".
#pragma once

#include <cstdint>
#include <string>

namespace railyard {

/// The positions of the set bits.
std::string bit_ranges(std::uint64_t bits);

}  // namespace railyard
