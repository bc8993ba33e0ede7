// The order of a job's cells around its ring.
#pragma once

#include <span>

#include "topo/place/geometry.h"
#include "topo/place/pool.h"

namespace railyard::placing {

/// `pools` come in cell order, which has the least ring hops on a tree with no misplaced cable.
/// Elsewhere this finds the best order of up to 8 pools, and improves a longer one by reversing and
/// moving parts of it, within a budget.
void order_ring(const Geometry& geometry, std::span<Pool> pools, RailMask rails);

}  // namespace railyard::placing
