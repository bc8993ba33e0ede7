// Tells the engine's history of the jobs that have ended.
#pragma once

#include "plugin/compat/slurm.h"
#include "plugin/engine/engine.h"

// For a job that is giving back its nodes.
void record_end(struct railyard_engine* engine, const job_record_t* job);

// After Slurm has read its state: a crash may have kept some of the ended jobs from the history.
void recall_ended_jobs(struct railyard_engine* engine);
