// Slurm's internal headers, and every difference between the supported versions. An adapter
// includes this file before any other, includes no Slurm header itself and tests no version.
#pragma once

#include "config.h"
#include "slurm/slurm.h"
#include "slurm/slurm_errno.h"

#define SLURM_AT_LEAST(major, minor) (SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(major, minor, 0))

#if !SLURM_AT_LEAST(22, 5)
#error "Railyard's controller plugins need Slurm 22.05 or later"
#endif

// First, because it renames what the others declare.
#include "src/common/slurm_xlator.h"
// The rest.

#include "src/common/bitstring.h"
#include "src/common/env.h"
#include "src/common/hostlist.h"
#include "src/common/job_resources.h"
#include "src/common/list.h"
#include "src/common/log.h"
#include "src/common/node_conf.h"
#include "src/common/read_config.h"
#include "src/common/run_in_daemon.h"
#include "src/common/slurm_protocol_api.h"
#include "src/common/xmalloc.h"
#include "src/common/xstring.h"
#include "src/slurmctld/locks.h"
#include "src/slurmctld/slurmctld.h"

#if SLURM_AT_LEAST(23, 2)
#include "src/interfaces/gres.h"
#include "src/interfaces/preempt.h"
#include "src/interfaces/select.h"
#include "src/interfaces/topology.h"
#else
#include "src/common/gres.h"
#include "src/common/select.h"
#include "src/common/slurm_topology.h"
#include "src/slurmctld/preempt.h"
typedef struct xlist list_t;
typedef struct listIterator list_itr_t;
#endif

// The type of the stock select plugin's bookkeeping.
#if SLURM_AT_LEAST(23, 11)
#include "src/plugins/select/cons_tres/part_data.h"
#else
#include "src/plugins/select/cons_common/part_data.h"
#endif

// Clients load the plugins too and lack the controller's variables. Functions bind at their first
// call, but a variable binds at load time, so each one that an adapter uses is listed here.
#pragma weak accounting_enforce
#pragma weak acct_db_conn
#pragma weak avail_node_bitmap
#pragma weak idle_node_bitmap
#pragma weak job_list
#pragma weak last_job_update
#pragma weak last_node_update
#pragma weak node_record_count
#pragma weak node_record_table_ptr
#pragma weak part_list
#pragma weak slurmctld_config
#pragma weak slurmctld_diag_stats
#pragma weak slurmctld_tres_cnt
#pragma weak switch_record_cnt
#pragma weak switch_record_table

// The parameters of select_p_job_test that follow the preemption lists.
#if SLURM_AT_LEAST(24, 11)
#define JOB_TEST_TAIL_PARAMETERS resv_exc_t *reserved, will_run_data_t *will_run
#define JOB_TEST_TAIL_VALUES reserved, will_run
#define JOB_TEST_TAIL_ARGUMENTS(tail) (tail).reserved, (tail).will_run
struct job_test_tail {
  resv_exc_t* reserved;
  will_run_data_t* will_run;
};
#else
#if SLURM_AT_LEAST(23, 11)
typedef resv_exc_t reserved_cores_t;
#else
typedef bitstr_t reserved_cores_t;
#endif
#define JOB_TEST_TAIL_PARAMETERS reserved_cores_t* reserved
#define JOB_TEST_TAIL_VALUES reserved
#define JOB_TEST_TAIL_ARGUMENTS(tail) (tail).reserved
struct job_test_tail {
  reserved_cores_t* reserved;
};
#endif

// The time before which backfill has ruled out a start, or 0 where it does not say.
static inline time_t job_test_not_before(struct job_test_tail tail) {
#if SLURM_AT_LEAST(24, 11)
  return tail.will_run ? tail.will_run->start : 0;
#else
  (void)tail;
  return 0;
#endif
}

// What the topology plugin declares about itself beyond its name, type and version.
#if SLURM_AT_LEAST(25, 5)
#define TOPOLOGY_TREE_TRAITS                       \
  const uint32_t plugin_id = TOPOLOGY_PLUGIN_TREE; \
  const bool supports_exclusive_topo = false;
#elif SLURM_AT_LEAST(23, 11)
#define TOPOLOGY_TREE_TRAITS const uint32_t plugin_id = TOPOLOGY_PLUGIN_TREE;
#else
#define TOPOLOGY_TREE_TRAITS
#endif

// The node count of each of the job's segments (--segment), or 0 if it has none.
static inline uint32_t job_segment_size(const job_record_t* job) {
#if SLURM_AT_LEAST(24, 5)
  return job->details ? job->details->segment_size : 0;
#else
  (void)job;
  return 0;
#endif
}

// A bitmap's (bit_size + 63) / 64 words, with bit N at 1 << N % 64 of word N / 64. The bits past
// the end of the last word may be set.
static inline uint64_t* bitmap_words(bitstr_t* bitmap) {
#ifdef SLURM_BIGENDIAN
#error "Slurm numbers bits the other way on big-endian machines"
#endif
  return (uint64_t*)bitmap + 2;  // after the magic number and the size
}

// The first set bit from `from` up to `size`, or -1.
static inline int next_bit_in(const uint64_t* words, int from, int size) {
  for (int bit = from; bit < size; bit = (bit | 63) + 1) {
    const uint64_t rest = words[bit / 64] >> bit % 64;
    if (rest == 0) continue;
    bit += __builtin_ctzll(rest);
    return bit < size ? bit : -1;
  }
  return -1;
}

static inline int next_bit(bitstr_t* bitmap, int from) {
  return next_bit_in(bitmap_words(bitmap), from, (int)bit_size(bitmap));
}

// Before 23.11 slurmctld answers `scontrol show topology` from the table that it schedules on.
// Later it asks the plugin for a reply.
#define TOPOLOGY_SHOWS_SWITCH_TABLE (!SLURM_AT_LEAST(23, 11))
#define TOPOLOGY_HAS_GENERIC_GET SLURM_AT_LEAST(24, 5)

#if SLURM_AT_LEAST(25, 5)
#define TOPOLOGY_CONTEXT_PARAMETER , void* context
#define TOPOLOGY_CONTEXT_ARGUMENT , context
#else
#define TOPOLOGY_CONTEXT_PARAMETER
#define TOPOLOGY_CONTEXT_ARGUMENT
#endif

// That reply: the layout of topoinfo_tree_t, which is private to Slurm's topology_tree.c.
struct tree_reply {
  uint32_t count;
  topo_info_t* records;
};
