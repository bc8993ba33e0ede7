// Which topology plugin chooses a partition's nodes.
#pragma once

#include "plugin/compat/slurm.h"

// False for blocks, rings and tori. Needs the job write lock.
bool has_tree_or_no_topology(const part_record_t* partition);
