// A node's GPUs as bit masks.
#pragma once

#include "plugin/compat/slurm.h"

bool is_gpu(const gres_state_t* gres);

// NULL for a node without GPUs.
gres_node_state_t* gpus_of_node(const node_record_t* node);

// The first 64 bits; 0 for NULL.
uint64_t mask_of(bitstr_t* bits);

// At most 64.
uint8_t count_of_gpus(const gres_node_state_t* gpus);

// Those of the type that `request` names, or all if it names none or is NULL.
uint64_t fitting_gpus(const gres_node_state_t* gpus, const gres_job_state_t* request);

// Otherwise Slurm only counts them, as when gres.conf gives no File.
bool tracks_each_gpu(const gres_node_state_t* gpus);

// Where Slurm only counts a node's GPUs, the last ones stand for the free ones.
uint64_t free_gpus(const gres_node_state_t* gpus);

// Whether gres.conf gives any of them Cores. False for NULL.
bool gpus_have_own_cores(const gres_node_state_t* gpus);

// Those whose own cores (Cores= in gres.conf) have fewer idle CPUs than that.
uint64_t gpus_without_cpus(const node_record_t* node, const gres_node_state_t* gpus, uint32_t cpus);
