// The calls into Slurm's own select/cons_tres.
#pragma once

#include "plugin/compat/slurm.h"

// The arguments of one select_p_job_test. Copy it and change the copy to ask Slurm something else.
struct job_test {
  job_record_t* job;
  bitstr_t* nodes;  // the candidates; after a successful stock call, the chosen ones
  uint32_t min_nodes;
  uint32_t max_nodes;
  uint32_t req_nodes;
  uint16_t mode;                 // SELECT_MODE_RUN_NOW, _TEST_ONLY or _WILL_RUN
  list_t* preemptee_candidates;  // may be NULL
  list_t** preemptees;           // may be NULL; the stock call creates or appends to the list
  struct job_test_tail tail;     // differs by version: pass it on unread
};

// Runs the stock select_p_job_test, which may change `*test->nodes` even when it fails.
int stock_job_test(const struct job_test* test);

// Has the stock plugin book the job's resources, after which its nodes and GRES are final.
int stock_job_booking(job_record_t* job);

// The stock plugin's select_part_record. NULL until the nodes are known.
const part_res_record_t* stock_partitions(void);

// As stock_open. It must succeed before any other function here is called.
bool stock_select_open(void);
