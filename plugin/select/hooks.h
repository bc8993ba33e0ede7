// What the entry points ask of the placement code. The hooks run only inside slurmctld, never in a
// client, and are the same for every Slurm version.
#pragma once

#include "plugin/select/stock_select.h"

// After the stock plugin has started. slurm.conf has been read; nodes and jobs may not exist yet.
void on_init(void);

// Before the stock plugin stops and this one is unloaded: join every thread.
void on_fini(void);

// Node indices, the node count or partitions may have changed. Not every caller holds the node and
// job locks, so only mark what is cached as stale.
void on_nodes_changed(void);

// Slurm has read slurm.conf and has all its jobs: at a start, a takeover or a reconfiguration.
void on_state_read(void);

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
