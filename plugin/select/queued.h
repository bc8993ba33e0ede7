// Jobs that are not running, in the engine's terms. See railyard_slurm for the contracts.
#pragma once

#include "plugin/select/call.h"

uint32_t read_noted_jobs(struct railyard_noted_job* out, uint32_t room);
bool read_planned_starts(void* call, int64_t* starts);
enum railyard_claim claim_on(void* call, uint32_t waiting_job);
bool tend_node(uint32_t index);
void move_set_aside(uint32_t id, int64_t until);
void set_comment(uint32_t id, const char* text);

// These two use nothing of the engine, so they are safe after it has crashed.
void clear_verdict(job_record_t* job);
// Ends every wait, and removes the verdicts of pending jobs.
void release_all_jobs(void);
