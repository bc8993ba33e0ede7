// Whether a job under --rails=auto passes up the placement that it could have now.
#pragma once

#include <optional>

#include "plugin/engine/question.h"

namespace railyard {

/// Empty unless `q.placement` is worth passing up.
std::optional<Wait> worthwhile_wait(Question& q, const Demand& demand);

/// Refuses a start and records the wait, or forecasts its end. Empty if the job should start.
std::optional<railyard_decision> wait_if_better(Question& q, const Demand& demand);

/// Slurm offers a waiting job every free node. This leaves it those that it keeps and those that no
/// job ahead of it is planned on, and no more of them than it had.
void limit_offer_to_waiter(Question& q, const Waiter& waiter);

}  // namespace railyard
