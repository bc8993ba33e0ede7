// What a job could lose by waiting, besides time. See railyard_slurm for the contract.
#pragma once

#include "plugin/select/call.h"

bool may_wait(void* call);
