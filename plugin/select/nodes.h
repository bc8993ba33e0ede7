// Node records and their GPUs in the engine's terms.
#pragma once

#include "plugin/select/call.h"

// A node's GPUs as bit masks.

bool is_gpu(const gres_state_t* gres);

// NULL for a node without GPUs.
gres_node_state_t* gpus_of_node(const node_record_t* node);

// The first 64 bits; 0 for NULL.
uint64_t mask_of(bitstr_t* bits);

// Those of the type that `request` names, or all if it names none or is NULL.
uint64_t fitting_gpus(const gres_node_state_t* gpus, const gres_job_state_t* request);

// Otherwise Slurm only counts them, as when gres.conf gives no File.
bool tracks_each_gpu(const gres_node_state_t* gpus);

// Where Slurm only counts a node's GPUs, the last ones stand for the free ones.
uint64_t free_gpus(const gres_node_state_t* gpus);

// Whether gres.conf gives any of them Cores. False for NULL.
bool gpus_have_own_cores(const gres_node_state_t* gpus);

// What each node has, and which of its GPUs are free. Reading that from Slurm's records means a
// lock and a chain of cache misses for each node, so it is remembered. It is read again once a job
// has come to the node or left it, its slurmd has spoken, an admin has changed its Gres, or a
// minute has passed. Reading needs the job write lock, and so do these, but for forget_all_nodes.

// For a job that books or releases its resources.
void forget_nodes_of(const job_record_t* job);

void forget_all_nodes(void);
void free_node_facts(void);

// See railyard_slurm for the contracts.
uint32_t read_nodes(void* call, enum railyard_scope scope, struct railyard_node* out);
bool can_keep(void* call, const uint32_t* nodes, uint32_t count, int64_t time);
