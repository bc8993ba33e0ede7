// The order of a job's sites around its ring.
#pragma once

#include <span>

#include "topo/place/geometry.h"
#include "topo/place/lot.h"

namespace railyard::placing {

/// `lots` come in site order, which has the least ring hops on a tree with no misplaced cable.
/// Elsewhere this finds the best order of up to 8 lots, and improves a longer one by reversing and
/// moving parts of it, within a budget.
void order_ring(const Geometry& geometry, std::span<Lot> lots, RailMask rails);

}  // namespace railyard::placing
