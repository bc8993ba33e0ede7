// Whom to preempt. Slurm's own choice of victims sets the limits: how many jobs, and up to which
// tier and node weight. Within those, the engine looks for victims that leave a better placement.
#pragma once

#include <optional>
#include <span>

#include "plugin/engine/question.h"

namespace railyard {

/// Takes Slurm's last answer, which starts the job now, and returns that or a better one.
std::optional<Answer> choose_victims(Question& q, const Answer& stocks);

/// Whether a job that this one may preempt runs on any of the nodes.
bool could_preempt_on(Question& q, std::span<const NodeId> nodes);

}  // namespace railyard
