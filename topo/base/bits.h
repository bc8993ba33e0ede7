// Word-wide operations on sets of GPUs and rails.
#pragma once

#include <bit>
#include <cstdint>

namespace railyard {

/// std::popcount is a library call on plain x86-64, and this runs for every node.
[[gnu::always_inline]] constexpr std::uint32_t count_bits(std::uint64_t bits) {
  bits -= (bits >> 1) & 0x5555555555555555U;
  bits = (bits & 0x3333333333333333U) + ((bits >> 2) & 0x3333333333333333U);
  return (((bits + (bits >> 4)) & 0x0f0f0f0f0f0f0f0fU) * 0x0101010101010101U) >> 56;
}

constexpr std::uint64_t bit_at(std::uint32_t index) { return std::uint64_t{1} << index; }

/// Bits 0 up to `count`.
constexpr std::uint64_t first_bits(std::uint32_t count) {
  return count >= 64 ? ~std::uint64_t{0} : bit_at(count) - 1;
}

/// The lowest `count` of the bits that are set, or all of them if there are fewer.
constexpr std::uint64_t lowest_bits(std::uint64_t bits, std::uint32_t count) {
  std::uint64_t rest = bits;
  for (; count > 0 && rest != 0; --count) rest &= rest - 1;
  return bits ^ rest;
}

constexpr bool has_all(std::uint64_t bits, std::uint64_t wanted) { return (wanted & ~bits) == 0; }

template <typename Visit>
constexpr void for_each_bit(std::uint64_t bits, Visit visit) {
  for (; bits != 0; bits &= bits - 1) visit(static_cast<std::uint32_t>(std::countr_zero(bits)));
}

}  // namespace railyard
