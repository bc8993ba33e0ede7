// From 26.05 a job has a number for each of its nodes, which Slurm takes from its topology. Steps
// with a block distribution number their tasks by it.
#pragma once

#include "plugin/compat/scheduling.h"

// NULL if it has none.
static inline const uint32_t* job_node_ranks(const job_record_t* job) {
#if SLURM_AT_LEAST(26, 5)
  return job->job_resrcs ? job->job_resrcs->node_ranks : NULL;
#else
  (void)job;
  return NULL;
#endif
}

static inline void set_job_node_ranks(job_record_t* job, const uint32_t* ranks) {
#if SLURM_AT_LEAST(26, 5)
  job_resources_t* held = job->job_resrcs;
  xrecalloc(held->node_ranks, held->nhosts, sizeof *ranks);
  for (uint32_t i = 0; i < held->nhosts; i++) held->node_ranks[i] = ranks[i];
#else
  (void)job, (void)ranks;
#endif
}
