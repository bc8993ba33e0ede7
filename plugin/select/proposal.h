// Puts one of the engine's proposals to the stock plugin.
#pragma once

#include "plugin/select/call.h"

// Makes Slurm pick certain GPUs, by booking the other free ones for the length of a stock call.
// Slurm picks while it tests a job if gres.conf gives the GPUs a Type or Cores, and else
// only when it books the job, so the wish outlives the test. Use it under the node write lock.

void stop_steering(void);
bool is_steered(const job_record_t* job);

// Does nothing unless the wish is for this job. Nothing but one stock call may come between the
// two.
void hide_unwanted_gpus(const job_record_t* job);
void reveal_unwanted_gpus(void);

// See railyard_slurm for the contracts.
uint32_t read_victims(void* call, enum railyard_victims which, struct railyard_victim* out,
                      uint32_t room);
bool ask_stock(void* call, const struct railyard_proposal* proposal,
               struct railyard_answer* answer);

// Undoes what the last ask_stock left in the job and in the list of preemptees.
void discard_answer(struct call* call);
