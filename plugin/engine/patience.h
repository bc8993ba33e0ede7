// The part of an answer that has a job wait for a better placement.
#pragma once

#include <optional>

#include "plugin/engine/question.h"

namespace railyard {

/// Whether `q.placement`, which the job could have at `time`, is worth passing up. It changes
/// nothing but `q.work.wait`, which has the plan.
WaitVerdict weigh_waiting(Question& q, const Demand& demand, Seconds time);

/// Refuses a start, and gives a forecast the plan in `q.work.wait`.
railyard_decision plan_wait(Question& q);

/// Both of those for the present, and records the wait. Empty if the job should start.
std::optional<railyard_decision> wait_if_better(Question& q, const Demand& demand);

/// For a waiting job that has lent out its nodes, the forecast of what it waits for.
std::optional<railyard_decision> plan_held_nodes(Question& q);

}  // namespace railyard
