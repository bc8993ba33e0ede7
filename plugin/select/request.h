// A job record in the engine's terms.
#pragma once

#include "plugin/select/call.h"

// Railyard's options of a job, and those of Slurm's that decide the order of its tasks. Railyard's
// come through SPANK, or as words of the job's Comment from a client that has no SPANK.

// For a job that starts: gives its batch host a --rails-probe that only the Comment has.
void pass_on_probe_option(job_record_t* job);

// As in railyard_slurm.
void set_node_ranks(void* call, const uint32_t* ranks);

// The whole request, but for the comment. Fills in `gpus` and `other_gres` of `call` too.
struct railyard_job read_job(struct call* call);

// As railyard_job's `time_limit` and `request`.
int64_t time_limit_of(const job_record_t* job);
uint32_t request_digest(const job_record_t* job);

// Another component of the heterogeneous job that has already started, or NULL. They start in any
// order.
const job_record_t* running_companion(const job_record_t* job);
