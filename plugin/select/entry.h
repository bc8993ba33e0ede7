// What the select plugin's entry points (entry.c) offer to the placement code and ask of it. The
// hooks run only inside slurmctld, never in a client, and are the same for every Slurm version.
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

// The stock plugin's select_part_record and select_node_usage. NULL until the nodes are known.
const part_res_record_t* stock_partitions(void);
const node_use_record_t* stock_node_usage(void);

// After the stock plugin has started. slurm.conf has been read; nodes and jobs may not exist yet.
void on_init(void);

// Before the stock plugin stops and this one is unloaded: join every thread.
void on_fini(void);

// Node indices, the node count or partitions may have changed. Not every caller holds the node and
// job locks, so only mark what is cached as stale.
void on_nodes_changed(void);

// Stands in for select_p_job_test in every mode, under the job and node write locks.
int on_job_test(const struct job_test* test);

// The job is about to start on the nodes of its last run-now test, which are in `job->node_bitmap`;
// `job->nodes` is not set yet. Once for each start.
void on_job_begin(job_record_t* job);

// Stands in for select_p_select_nodeinfo_set. Follows on_job_begin, and comes without it for each
// running job at a restart or reconfiguration.
int on_job_booking(job_record_t* job);

// The job is about to release its resources: it ended, was requeued or was preempted. May repeat.
void on_job_end(job_record_t* job);
