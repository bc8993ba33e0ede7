// Whether someone has compared our copies of Slurm's private structures with this release. Valid C
// and C++.
#pragma once

#include <slurm/slurm.h>

// If not, the SPANK plugin leaves the tasks in Slurm's order, and the controller must not promise
// another.
#define LAUNCHED_STEP_IS_KNOWN (SLURM_VERSION_NUMBER < SLURM_VERSION_NUM(26, 6, 0))

// If not, topology/block chooses alone.
#define BLOCK_REPLY_IS_KNOWN \
  (LAUNCHED_STEP_IS_KNOWN && SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(24, 11, 0))
