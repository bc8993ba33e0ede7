// What each node has, and which of its GPUs are free. Reading that from Slurm's records means a
// lock and a chain of cache misses for each node, so it is remembered. It is read again once a job
// has come to the node or left it, its slurmd has spoken, an admin has changed its Gres, or a
// minute has passed. All but forget_all_nodes need the job write lock.
#pragma once

#include "plugin/compat/scheduling.h"
#include "plugin/engine/engine.h"

// Writes one entry for each of `nodes`, with the members that depend on no more of the job than the
// type in `request`, which may be NULL. Returns how many. `ranked` says that node_scheduling_rank
// is this job's. Nodes with equal Links get the same pointer, valid until free_node_facts.
uint32_t read_node_facts(bitstr_t* nodes, const gres_job_state_t* request, bool ranked,
                         struct railyard_node* out);

// For a job that books or releases its resources.
void forget_nodes_of(const job_record_t* job);

void forget_all_nodes(void);
void free_node_facts(void);
