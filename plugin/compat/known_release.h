// Whether someone has compared launched_step.h with this release of Slurm. If not, the SPANK plugin
// leaves the tasks in Slurm's order, and the controller must not promise another. Valid C and C++.
#pragma once

#include <slurm/slurm.h>

#define LAUNCHED_STEP_IS_KNOWN (SLURM_VERSION_NUMBER < SLURM_VERSION_NUM(26, 6, 0))
