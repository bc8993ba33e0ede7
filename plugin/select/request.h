// A job record in the engine's terms.
#pragma once

#include "plugin/select/call.h"

// All but the comment. Fills in `gpus` and `other_gres` of `call` too.
struct railyard_job read_job(struct call* call);

// Another component of the heterogeneous job that has already started, or NULL. They start in any
// order.
const job_record_t* running_companion(const job_record_t* job);
