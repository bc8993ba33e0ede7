// Node records in the engine's terms. See railyard_slurm for the contracts.
#pragma once

#include "plugin/select/call.h"

uint32_t read_nodes(void* call, enum railyard_scope scope, struct railyard_node* out);
bool can_keep(void* call, const uint32_t* nodes, uint32_t count, int64_t time);
