// What the engine reads of running and ended jobs, and the variables that it gives them.
#pragma once

#include "plugin/compat/scheduling.h"
#include "plugin/engine/engine.h"

// The variables that the controller adds to a job's environment. Slurm saves them with the job.

// `assignment` is NAME=VALUE.
void append_variable(job_details_t* details, const char* assignment);

// What follows `prefix` in the first assignment that starts with it, or NULL.
const char* find_variable(const job_details_t* details, const char* prefix);

// Those whose assignments start with `prefix`.
void remove_variables(job_details_t* details, const char* prefix);

// What running jobs hold, in the engine's terms. See railyard_slurm for the contracts.

struct railyard_running_job describe_running_job(job_record_t* job);
uint32_t read_running_jobs(struct railyard_running_job* out, uint32_t room);
uint32_t read_shares(void* job, struct railyard_share* out);

// Tells the engine's history of the jobs that have ended.

// For a job that is giving back its nodes.
void record_end(struct railyard_engine* engine, const job_record_t* job);

// After Slurm has read its state: a crash may have kept some of the ended jobs from the history.
void recall_ended_jobs(struct railyard_engine* engine);
