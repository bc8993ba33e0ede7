// The variables that the controller adds to a job's environment. Slurm saves them with the job.
#pragma once

#include "plugin/compat/scheduling.h"

// `assignment` is NAME=VALUE.
void append_variable(job_details_t* details, const char* assignment);

// What follows `prefix` in the first assignment that starts with it, or NULL.
const char* find_variable(const job_details_t* details, const char* prefix);

// Those whose assignments start with `prefix`.
void remove_variables(job_details_t* details, const char* prefix);
