// Version differences in what the select adapter reads of jobs, nodes, switches and reservations.
#pragma once

#include "plugin/compat/slurm.h"
#include "src/common/assoc_mgr.h"
#include "src/slurmctld/acct_policy.h"
#include "src/slurmctld/job_scheduler.h"
#include "src/slurmctld/licenses.h"
#include "src/slurmctld/node_scheduler.h"
#include "src/slurmctld/reservation.h"
#include "src/slurmctld/state_save.h"

#if SLURM_AT_LEAST(23, 2)
#include "src/interfaces/accounting_storage.h"
#else
#include "src/common/slurm_accounting_storage.h"
#endif
#if SLURM_AT_LEAST(24, 5)
#include "src/slurmctld/proc_req.h"
#else
#include "src/slurmctld/srun_comm.h"
#endif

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

// It keeps some jobs off its nodes: those of other users, or of other security labels.
static inline bool job_shuns_others(const job_record_t* job) {
  return (job->details->whole_node & ~WHOLE_NODE_REQUIRED) ||
         (job->part_ptr->flags & PART_FLAG_EXCLUSIVE_USER) ||
         (job->mcs_label && xstrstr(slurm_conf.mcs_plugin_params, "select") &&
          !xstrstr(slurm_conf.mcs_plugin_params, "noselect") &&
          !xstrstr(slurm_conf.mcs_plugin_params, "ondemandselect"));
}

// Slurm tries it in several partitions, QOSs or reservations in turn.
static inline bool job_has_alternatives(const job_record_t* job) {
#if SLURM_AT_LEAST(24, 11)
  if (job->qos_list) return true;
#endif
  return job->part_ptr_list || job->resv_list || job->details->prefer;
}

// It was requeued with --requeue=expedite, and goes before all others.
static inline bool job_is_expedited(const job_record_t* job) {
#if SLURM_AT_LEAST(25, 11)
  return IS_JOB_EXPEDITING(job) || ((job->bit_flags & EXPEDITED_REQUEUE) && job->restart_cnt);
#else
  (void)job;
  return false;
#endif
}

// What a select plugin answers for a job whose licenses are taken, or 0. It lets later jobs pass.
// Before 23.02 Slurm does not ask about such a job.
static inline int license_refusal(job_record_t* job) {
#if SLURM_AT_LEAST(23, 2)
  if (job->license_list && license_job_test(job, time(NULL), true) != SLURM_SUCCESS) {
    return ESLURM_LICENSES_UNAVAILABLE;
  }
#endif
  (void)job;
  return 0;
}

// Starts the job if the select plugin agrees, as backfill does. Needs the schedulers' locks.
static inline bool start_job(job_record_t* job) {
#if SLURM_AT_LEAST(24, 11)
  job_node_select_t request = {.job_ptr = job};
  const int status = select_nodes(&request, false, false, SLURMDB_JOB_FLAG_SCHED);
#else
  const int status = select_nodes(job, false, NULL, NULL, false, SLURMDB_JOB_FLAG_SCHED);
#endif
  if (status != SLURM_SUCCESS) return false;
  if (!job->batch_flag) {
    srun_allocate(job);
  } else if (!IS_JOB_CONFIGURING(job)) {
    launch_job(job);
  }
  return true;
}

// Sends the job's record to accounting again, if it has been sent before.
static inline void update_accounting(job_record_t* job) {
#if SLURM_AT_LEAST(24, 11)
  if (IS_JOB_IN_DB(job)) jobacct_storage_g_job_start(acct_db_conn, job);
#else
  jobacct_storage_job_start_direct(acct_db_conn, job);
#endif
}

// The job's entry in the schedulers' queue.
static inline job_queue_rec_t queue_entry(job_record_t* job) {
  return (job_queue_rec_t) {
    .array_task_id = job->array_task_id, .job_id = job->job_id, .job_ptr = job,
    .part_ptr = job->part_ptr,
#if SLURM_AT_LEAST(24, 11)
    .qos_ptr = job->qos_ptr,
#endif
    .priority = job->priority
  };
}

// From 0 to 3: how far Slurm's last run-now question put the node back, whatever its Weight. One
// that must boot has 2 or 3. These are private bits of _set_sched_weight in node_scheduler.c.
static inline uint32_t node_scheduling_rank(const node_record_t* node) {
  return node->sched_weight >> 40 & 3;
}

// From 24.05, a job that shrinks leaves the rows to be rebuilt by the next test.
static inline bool rows_are_current(const part_res_record_t* part) {
#if SLURM_AT_LEAST(24, 5)
  return !part->rebuild_rows;
#else
  (void)part;
  return true;
#endif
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

// The nodes below a switch of the default topology. NULL in 23.11 and 24.05, which do not tell.
static inline bitstr_t* nodes_below_switch(char* name) {
#if SLURM_AT_LEAST(24, 11)
  return topology_g_get_bitmap(name);
#elif TOPOLOGY_SHOWS_SWITCH_TABLE
  for (int i = 0; i < switch_record_cnt; i++) {
    if (xstrcmp(switch_record_table[i].name, name) == 0) return switch_record_table[i].node_bitmap;
  }
  return NULL;
#else
  (void)name;
  return NULL;
#endif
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

// From 26.05 a job has a number for each of its nodes, which Slurm takes from its topology. Steps
// with a block distribution number their tasks by it. NULL if it has none.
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

// Where `scontrol show topology` prints the switch table itself, the topology plugin appends its
// rail rows to that table, as switches with no nodes and no distances. They cannot win a job, but
// the stock search pays for every switch, so the select plugin takes them out of its sight.

// Needs the node write lock, and returns what show_display_switches takes.
static inline int hide_display_switches(void) {
  int hidden = 0;
#if TOPOLOGY_SHOWS_SWITCH_TABLE
  int low = 0;
  int high = switch_record_cnt;
  while (low < high) {
    const int middle = low + (high - low) / 2;
    if (switch_record_table[middle].switches_dist) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  // Another topology plugin may keep no distances at all.
  if (low > 0) hidden = switch_record_cnt - low;
  if (hidden) switch_record_cnt = low;
#endif
  return hidden;
}

// Before the lock is released.
static inline void show_display_switches(int hidden) {
#if TOPOLOGY_SHOWS_SWITCH_TABLE
  if (hidden) switch_record_cnt += hidden;
#else
  (void)hidden;
#endif
}
