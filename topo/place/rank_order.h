// The order in which a job's tasks should be numbered over its nodes.
#pragma once

#include <cstdint>
#include <span>

#include "topo/place/cost.h"
#include "topo/place/geometry.h"

namespace railyard::placing {

/// As Cost::ring_hops, of `nodes` in the order given.
double ring_hops(const Geometry& geometry, std::span<const NodeId> nodes, RailMask rails);

/// Puts the nodes and their GPUs in the order that has the fewest ring hops on `placement.rails`,
/// with the nodes of each NVLink domain together.
void order_as_ring(const Geometry& geometry, Placement& placement);

/// From that order to the one of `layout`, which may be null, with `first` at rank 0 if it is one
/// of the nodes. With a layout, it sets the spread.
///
/// It packs nodes into the heaviest axis's groups, those into blocks for the next axis, and so on.
/// At each stage as many as can lie in one group do, and then as many as can in one pod. For a job
/// that is in NVLink domains, those take the place of the groups, and the axes that lie within
/// `segment` consecutive ranks count as the heaviest.
void order_for_layout(const Geometry& geometry, const ParallelLayout* layout, std::uint32_t segment,
                      NodeId first, Placement& placement);

}  // namespace railyard::placing
