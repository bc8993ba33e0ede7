// Whom to preempt. Slurm's own choice of victims sets the limits: how many jobs, and up to which
// tier and node weight. Within those, the engine looks for victims that leave a better placement.
#pragma once

#include <optional>

#include "plugin/engine/question.h"

namespace railyard {

/// Takes Slurm's last answer, which starts the job now, and returns that or a better one.
std::optional<Answer> choose_victims(Question& q, const Answer& stocks);

}  // namespace railyard
