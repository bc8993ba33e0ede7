// Keeps verdicts true between Slurm's questions, and ends waits. Slurm tells a select plugin
// nothing when a job is held, changed, canceled or requeued, and its schedulers do not see a job
// that waits. So a thread looks, and offers each waiting job a start when that is due.
#pragma once

#include "plugin/select/call.h"

// Reviews go on from this call to one with NULL. Slurm must have read its jobs, and hold its locks.
void review_for(struct railyard_engine* engine);
bool reviews_run(void);

// For railyard_slurm::review. Takes Slurm's locks only if jobs have changed or are waiting, and
// never while Railyard is off.
void review_jobs(void);

// For the outcome RAILYARD_WAIT.
void begin_wait(job_record_t* job, time_t shown_start);
