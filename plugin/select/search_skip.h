// Slurm's tree search costs a pass over the cluster for each switch, even when the nodes on offer
// leave it no choice. At 16,384 nodes that is a third of an allocation.
#pragma once

#include "plugin/select/call.h"

// The job flag that makes Slurm take the proposed nodes without that search, or 0 where the search
// could have another outcome.
uint64_t flag_to_skip_search(const struct call* call, const struct railyard_proposal* proposal);
