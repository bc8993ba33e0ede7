// The unit that searches work on: interchangeable nodes, of which they decide how many to take.
#pragma once

#include <compare>
#include <cstdint>

namespace railyard::placing {

/// Orders pools that give equal hops. The smaller goes first.
struct Preference {
  /// Idle nodes that a part-node job would have to break into.
  std::uint32_t broken = 0;
  /// The group's idle nodes, and a part of each one that falls idle before this job ends. Taking
  /// from the smallest block that will do keeps large ones whole.
  float room = 0;
  /// How differently from this job the group's running jobs end.
  float mismatch = 0;
  /// Less the spare uplink capacity, in Gb/s.
  float crowding = 0;
  auto operator<=>(const Preference&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct Pool {
  /// A position in Geometry::cells().
  std::uint32_t cell = 0;
  std::uint32_t pod = 0;
  std::uint32_t least = 0;
  std::uint32_t most = 0;
  /// The search's answer, from `least` to `most`.
  std::uint32_t take = 0;
  Preference preference;

  std::uint32_t spare() const { return most - least; }
};

/// Steps of search, each about a nanosecond, by which every search bounds itself.
using Work = std::uint64_t;

}  // namespace railyard::placing
