// Keeps verdicts and holds true between Slurm's questions. Slurm tells a select plugin nothing when
// a job is held, changed, canceled or requeued, or when a deadline comes, so a thread looks.
#pragma once

#include "plugin/select/call.h"

// Starts the thread unless it runs. It looks each second in which jobs have changed or are waiting.
void start_reviews(struct railyard_engine* engine);

// Has it look as soon as Slurm's locks are free.
void review_soon(void);

// No review runs after it. Only the caller that holds none of Slurm's locks may `join`.
void stop_reviews(bool join);
