// The jobs that have a comment and are not running, in the engine's terms. See railyard_slurm for
// the contracts.
#pragma once

#include "plugin/select/call.h"

uint32_t read_noted_jobs(struct railyard_noted_job* out, uint32_t room);
enum railyard_precedence precedence(void* call, uint32_t waiting_job);
void set_waiting(uint32_t id, bool waiting);
void set_comment(uint32_t id, const char* text);
