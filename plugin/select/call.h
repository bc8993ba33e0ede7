// One call from Slurm about one job. Every `void* call` that the engine passes back is one.
#pragma once

#include "plugin/compat/scheduling.h"
#include "plugin/engine/engine.h"
#include "plugin/select/stock_select.h"

// What a stock call changes in the job, and the next one would read.
struct job_marks {
  uint64_t memory;
  time_t start;
  bool best_switch;
};

struct call {
  job_record_t* job;
  const struct job_test* test;   // NULL once the job has started
  const gres_job_state_t* gpus;  // its request for whole GPUs, or NULL
  bool other_gres;               // it asks for GRES besides those
  bitstr_t* answer;              // the nodes of the last stock call, or NULL before the first
  int status;                    // what that call returned
  struct job_marks before;       // as they were before the first
  char comment_words[1025];      // the job's Comment, cut into words if it has options
};
