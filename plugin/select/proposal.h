// Puts one of the engine's proposals to the stock plugin.
#pragma once

#include "plugin/select/call.h"

// See railyard_slurm for the contract.
bool ask_stock(void* call, const struct railyard_proposal* proposal,
               struct railyard_answer* answer);

// Undoes what the last ask_stock left in the job and in the list of preemptees.
void discard_answer(struct call* call);
