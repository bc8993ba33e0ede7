// Version differences in what the select adapter reads of jobs, nodes and reservations.
#pragma once

#include "plugin/compat/slurm.h"
#include "src/slurmctld/job_scheduler.h"
#include "src/slurmctld/node_scheduler.h"
#include "src/slurmctld/reservation.h"

#pragma weak slurm_conf

#if !SLURM_AT_LEAST(23, 2)
typedef struct job_details job_details_t;
#endif

// --exclusive, as opposed to --exclusive=user and its like.
static inline bool job_takes_whole_nodes(const job_record_t* job) {
#if SLURM_AT_LEAST(24, 5)
  return job->details->whole_node & WHOLE_NODE_REQUIRED;
#else
  return job->details->whole_node == WHOLE_NODE_REQUIRED;
#endif
}

// The site has asked for the least loaded nodes, which is the opposite of packing.
static inline bool job_wants_least_loaded(const job_record_t* job) {
#if SLURM_AT_LEAST(25, 11)
  const uint16_t least_loaded = SELECT_LLN;
#else
  const uint16_t least_loaded = CR_LLN;
#endif
  return (slurm_conf.select_type_param & least_loaded) || (job->part_ptr->flags & PART_FLAG_LLN);
}

// From 0 to 3: how far Slurm's last run-now question put the node back, whatever its Weight. One
// that must boot has 2 or 3. These are private bits of _set_sched_weight in node_scheduler.c.
static inline uint32_t node_scheduling_rank(const node_record_t* node) {
  return node->sched_weight >> 40 & 3;
}

// From 25.05, a partition may have a topology of its own.
static inline bool job_has_default_topology(const job_record_t* job) {
#if SLURM_AT_LEAST(25, 5)
  return job->part_ptr->topology_idx == 0;
#else
  (void)job;
  return true;
#endif
}

// As in SLURM_TOPOLOGY_ADDR, by the default topology, or NULL. The caller frees it.
static inline char* node_topology_address(const node_record_t* node) {
  char* address = NULL;
  char* pattern = NULL;
#if SLURM_AT_LEAST(23, 11)
  topology_g_get_node_addr(node->name, &address, &pattern);
#else
  slurm_topo_get_node_addr(node->name, &address, &pattern);
#endif
  xfree(pattern);
  return address;
}

// The node's GPUs of which MPS or shard jobs hold a part. May be NULL.
static inline bitstr_t* shared_gpu_bits(const gres_node_state_t* gpus) {
#if SLURM_AT_LEAST(23, 11)
  const gres_node_state_t* shared = gpus->alt_gres ? gpus->alt_gres->gres_data : NULL;
#else
  const gres_node_state_t* shared = gpus->alt_gres_ns;
#endif
  return shared ? shared->gres_bit_alloc : NULL;
}

// The nodes that reservations leave to the job if it starts then, or NULL. The caller frees them.
static inline bitstr_t* nodes_left_by_reservations(job_record_t* job, time_t when) {
  bitstr_t* nodes = NULL;
  bool overlap = false;
#if SLURM_AT_LEAST(23, 11)
  resv_exc_t cores = {0};
  const int status = job_test_resv(job, &when, false, &nodes, &cores, &overlap, false);
  reservation_delete_resv_exc_parts(&cores);
#else
  bitstr_t* cores = NULL;
  const int status = job_test_resv(job, &when, false, &nodes, &cores, &overlap, false);
  FREE_NULL_BITMAP(cores);
#endif
  if (status != SLURM_SUCCESS) FREE_NULL_BITMAP(nodes);
  return nodes;
}
