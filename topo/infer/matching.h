// The assignment problem, which pairs GPUs with ports and ports with rails.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace railyard {

/// Sums are compared term by term, so that no amount of a later term outweighs an earlier one.
using MatchCost = std::array<std::int64_t, 4>;

/// A column of its own for each row, at the least total of costs[row][column]. There must be at
/// least as many columns as rows.
std::vector<std::size_t> cheapest_matching(const std::vector<std::vector<MatchCost>>& costs);

}  // namespace railyard
