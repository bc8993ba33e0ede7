// The rank order of a step, which may have only some of its job's nodes.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "topo/hints/plan.h"

namespace railyard {

/// srun sets this in a step whose tasks it has numbered in rank order.
inline constexpr const char* kOrderedStepVariable = "SLURM_RAILYARD_ORDERED";

/// The positions of `nodes`, which are distinct, in the plan's order. Empty if the plan lacks one.
/// A spare takes the place of a node that is missing, and the other spares come last.
/// With `from_first` the order is turned to begin at the first of `nodes`, which adds no hops. A
/// layout's groups stay as they are, and in a ring that node's NVLink domain stays in one piece.
std::vector<std::uint32_t> step_order(const JobPlan& plan, std::span<const std::string> nodes,
                                      bool from_first);

/// Whether Slurm's mpi/pmi2 can tell tasks in this order which of them share a node. It has one
/// short line for that. `tasks` are those of each node, by position.
bool fits_pmi_mapping(std::span<const std::uint32_t> order, std::span<const std::uint16_t> tasks);

}  // namespace railyard
