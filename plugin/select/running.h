// What running jobs hold, in the engine's terms. See railyard_slurm for the contracts.
#pragma once

#include "plugin/compat/scheduling.h"
#include "plugin/engine/engine.h"

struct railyard_running_job describe_running_job(job_record_t* job);
uint32_t read_running_jobs(struct railyard_running_job* out, uint32_t room);
uint32_t read_shares(void* job, struct railyard_share* out);
