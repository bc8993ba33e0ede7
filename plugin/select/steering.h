// Makes Slurm pick certain GPUs, by booking the other free ones for the length of a stock call.
// Slurm picks while it tests a job if gres.conf gives the GPUs a Type or Cores, and else
// only when it books the job, so the wish outlives the test. Use it under the node write lock.
#pragma once

#include "plugin/compat/slurm.h"
#include "plugin/engine/engine.h"

// Replaces the wish. `proposal` must name nodes and GPUs.
void steer(const job_record_t* job, const struct railyard_proposal* proposal);
void stop_steering(void);
bool is_steered(const job_record_t* job);

// Does nothing unless the wish is for this job. Nothing but one stock call may come between the
// two.
void hide_unwanted_gpus(const job_record_t* job);
void reveal_unwanted_gpus(void);
