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
/// With `from_first` the ring is turned to begin at the first of them, which adds no hops. That
/// node's NVLink domain stays in one piece.
std::vector<std::uint32_t> step_order(const JobPlan& plan, std::span<const std::string> nodes,
                                      bool from_first);

}  // namespace railyard
