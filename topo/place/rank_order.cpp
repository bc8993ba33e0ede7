#include "topo/place/rank_order.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace railyard::placing {
namespace {

constexpr std::size_t kExactRing = 8;
constexpr Work kRingLookups = 1U << 19;

class Ring {
 public:
  Ring(const Geometry& geometry, std::span<Pool> pools, RailMask rails)
      : geometry_(geometry), pools_(pools), rails_(rails) {}

  void order_exactly() {
    const std::size_t size = pools_.size();
    std::array<std::array<std::int64_t, kExactRing>, kExactRing> apart{};
    std::array<Pool, kExactRing> given;
    for (std::size_t a = 0; a < size; ++a) {
      given[a] = pools_[a];
      for (std::size_t b = 0; b < size; ++b) apart[a][b] = hops(a, b);
    }
    std::array<std::uint8_t, kExactRing> order{};
    std::iota(order.begin(), order.end(), 0);
    std::int64_t least = -1;
    do {
      std::int64_t length = apart[order[size - 1]][0];
      for (std::size_t i = 1; i < size; ++i) length += apart[order[i - 1]][order[i]];
      if (least >= 0 && length >= least) continue;
      least = length;
      for (std::size_t i = 0; i < size; ++i) pools_[i] = given[order[i]];
    } while (std::next_permutation(order.begin() + 1, order.begin() + size));
  }

  void improve() {
    for (bool changed = true; changed;) {
      changed = false;
      for (std::size_t a = 1; a < pools_.size() && lookups_ < kRingLookups; ++a) {
        for (std::size_t b = a + 1; b < pools_.size(); ++b) changed = shorten(a, b) || changed;
      }
    }
  }

 private:
  std::int64_t hops(std::size_t a, std::size_t b) {
    ++lookups_;
    return geometry_.hops(pools_[a].cell, pools_[b % pools_.size()].cell, rails_);
  }

  /// Reverses the stretch from a to b, or moves one of its ends to the other, if that is shorter.
  bool shorten(std::size_t a, std::size_t b) {
    const auto first = pools_.begin() + a;
    const auto end = pools_.begin() + b + 1;
    const std::int64_t ends = hops(a - 1, a) + hops(b, b + 1);
    if (hops(a - 1, b) + hops(a, b + 1) < ends) {
      std::reverse(first, end);
    } else if (hops(a - 1, a + 1) + hops(b, a) + hops(a, b + 1) < ends + hops(a, a + 1)) {
      std::rotate(first, first + 1, end);
    } else if (hops(a - 1, b) + hops(b, a) + hops(b - 1, b + 1) < ends + hops(b - 1, b)) {
      std::rotate(first, end - 1, end);
    } else {
      return false;
    }
    return true;
  }

  const Geometry& geometry_;
  std::span<Pool> pools_;
  RailMask rails_;
  Work lookups_ = 0;
};

}  // namespace

void order_ring(const Geometry& geometry, std::span<Pool> pools, RailMask rails) {
  const auto sound = [&](const Pool& pool) { return geometry.cells()[pool.cell].miscabled == 0; };
  if (pools.size() <= 3) return;
  if (geometry.is_tree() && std::all_of(pools.begin(), pools.end(), sound)) return;
  Ring ring(geometry, pools, rails);
  if (pools.size() <= kExactRing) {
    ring.order_exactly();
  } else {
    ring.improve();
  }
}

}  // namespace railyard::placing
