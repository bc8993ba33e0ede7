// A job record in the engine's terms.
#pragma once

#include "plugin/select/call.h"

// All but the comment. Fills in `gpus` and `other_gres` of `call` too.
struct railyard_job read_job(struct call* call);

// As railyard_job's `time_limit` and `request`.
int64_t time_limit_of(const job_record_t* job);
uint32_t request_digest(const job_record_t* job);

// Another component of the heterogeneous job that has already started, or NULL. They start in any
// order.
const job_record_t* running_companion(const job_record_t* job);
