#include "topo/infer/shape.h"

#include <algorithm>

namespace railyard::inference {
namespace {

constexpr std::size_t kLeastTorusDegree = 3;
constexpr std::size_t kMostTorusDegree = 6;

bool are_cabled(const Wiring& wiring, std::uint32_t a, std::uint32_t b) {
  return std::ranges::binary_search(wiring[a].bundles, b, {}, &Bundle::peer);
}

/// In a torus, a link is a side of one square for each link that leaves its dimension, and of a
/// triangle only in a ring of three.
bool is_grid_link(const Wiring& wiring, std::uint32_t a, std::uint32_t b, std::size_t degree) {
  std::size_t squares = 0;
  std::size_t triangles = 0;
  for (const Bundle& from_a : wiring[a].bundles) {
    for (const Bundle& from_b : wiring[b].bundles) {
      if (from_a.peer == b || from_b.peer == a) continue;
      triangles += from_a.peer == from_b.peer ? 1 : 0;
      squares += are_cabled(wiring, from_a.peer, from_b.peer) ? 1 : 0;
    }
  }
  return triangles <= 1 && squares + 2 >= degree && squares <= degree;
}

}  // namespace

bool is_torus(const Wiring& wiring, const Tiers& tiers) {
  Tally<std::size_t> degrees;
  std::size_t others = 0;
  for (std::uint32_t i = 0; i < wiring.size(); ++i) {
    if (tiers.of[i] == 1 && wiring.is_present(i)) degrees.add(wiring[i].bundles.size());
    if (tiers.of[i] > 1) ++others;
  }
  const std::size_t degree = degrees.winner();
  if (others > degrees.total() || degree < kLeastTorusDegree || degree > kMostTorusDegree ||
      degrees.votes().rbegin()->first > degree + 1) {
    return false;
  }
  std::size_t links = 0;
  std::size_t grid_links = 0;
  for (std::uint32_t a = 0; a < wiring.size(); ++a) {
    if (tiers.of[a] != 1) continue;
    for (const Bundle& bundle : wiring[a].bundles) {
      ++links;
      if (tiers.of[bundle.peer] == 1 && is_grid_link(wiring, a, bundle.peer, degree)) ++grid_links;
    }
  }
  return 2 * grid_links > links;
}

bool is_dragonfly(const Wiring& wiring, const Tiers& tiers) {
  std::size_t spines = 0;
  std::size_t global = 0;
  for (std::uint32_t i = 0; i < wiring.size(); ++i) {
    if (tiers.of[i] != 2) continue;
    ++spines;
    const auto is_global = [&](const Bundle& bundle) {
      return tiers.of[bundle.peer] == 2 && tiers.block[bundle.peer] != tiers.block[i];
    };
    if (std::ranges::any_of(wiring[i].bundles, is_global)) ++global;
  }
  return 2 * global > spines;
}

bool has_even_leaves(const Wiring& wiring, const Tiers& tiers) {
  std::map<std::uint32_t, std::size_t> spines_in;
  std::map<std::uint32_t, Tally<std::size_t>> uplinks_in;
  std::vector<std::size_t> uplinks(wiring.size());
  std::size_t leaves = 0;
  std::size_t side_links = 0;
  for (std::uint32_t i = 0; i < wiring.size(); ++i) {
    if (tiers.of[i] == 2) ++spines_in[tiers.block[i]];
    if (tiers.of[i] != 1 || tiers.is_minor(i)) continue;
    ++leaves;
    for (const Bundle& bundle : wiring[i].bundles) {
      if (tiers.of[bundle.peer] == 2) uplinks[i] += bundle.cables;
      if (tiers.of[bundle.peer] == 1 && bundle.peer > i) ++side_links;
    }
    uplinks_in[tiers.block[i]].add(uplinks[i]);
  }
  if (side_links > 1 && 4 * side_links > leaves) return false;
  for (std::uint32_t i = 0; i < wiring.size(); ++i) {
    const std::uint32_t block = tiers.block[i];
    if (tiers.of[i] != 1 || block == kNone || tiers.is_minor(i)) continue;
    // A leaf that is short of cables has a fault, which does not change the design.
    const bool complete = uplinks[i] >= uplinks_in[block].winner();
    if (complete && 2 * tiers.above(wiring, i).size() <= spines_in[block]) return false;
  }
  return true;
}

}  // namespace railyard::inference
