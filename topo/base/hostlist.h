// Lists of numbers and of hosts, as Slurm writes them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace railyard {

// Lists of numbers as Slurm and the kernel write them, such as "0-3,6".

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

// Slurm's host lists, such as "gpu[001-016,020],login1".

/// The names in order, repeats included. Commas and white space separate them, and a name may hold
/// several ranges. Throws InputError on bad syntax, and before expanding more than kMaxNodes names.
std::vector<std::string> expand_hostlist(std::string_view text);

/// The same, but empty for a bad list. A name from the fabric, or text that a user can write, need
/// not be one that a host list can hold.
std::vector<std::string> hosts_or_none(std::string_view text);

/// Holds all the host lists of one file to kMaxNodes names together.
class NameBudget {
 public:
  /// Throws InputError once the limit is passed.
  void spend(std::size_t names);

 private:
  std::size_t spent_ = 0;
};

/// A short list that expands to exactly `names`, in their order.
std::string compress_hostlist(std::span<const std::string> names);

}  // namespace railyard
