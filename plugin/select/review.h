// Keeps verdicts true between Slurm's questions, and ends waits. Slurm tells a select plugin
// nothing when a job is held, changed, canceled or requeued, and its schedulers do not see a job
// that waits. So a thread looks, and offers each waiting job a start when that is due.
#pragma once

#include "plugin/select/call.h"

// Starts the thread unless it runs. It looks each second in which jobs have changed or are waiting,
// and takes no lock while Railyard is off. Call it with all jobs read and Slurm's locks held.
void start_reviews(struct railyard_engine* engine);
bool reviews_run(void);

// Has it look as soon as Slurm's locks are free. Returns reviews_run().
bool review_soon(void);

// For the outcome RAILYARD_WAIT.
void begin_wait(job_record_t* job, time_t shown_start);

// No review runs after it. Only the caller that holds none of Slurm's locks may `join`.
void stop_reviews(bool join);
