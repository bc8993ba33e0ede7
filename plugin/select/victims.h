// The running jobs that a job may preempt.
#pragma once

#include "plugin/select/call.h"

// See railyard_slurm for the contract.
uint32_t read_victims(void* call, enum railyard_victims which, struct railyard_victim* out,
                      uint32_t room);

// A new list of the call's candidates for preemption that the proposal names.
list_t* proposed_victims(const struct call* call, const struct railyard_proposal* proposal);
