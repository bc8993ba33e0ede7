// Railyard's options of a job, and those of Slurm's that decide the order of its tasks. Railyard's
// come through SPANK, or as words of the job's Comment from a client that has no SPANK.
#pragma once

#include "plugin/select/call.h"

// The texts are valid for as long as `call` is.
void read_options(struct call* call, struct railyard_job* out);

// For a job that starts: gives its batch host a --rails-probe that only the Comment has.
void pass_on_probe_option(job_record_t* job);

// As in railyard_slurm.
void set_node_ranks(void* call, const uint32_t* ranks);
