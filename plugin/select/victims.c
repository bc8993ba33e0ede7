#include "plugin/select/victims.h"

#include <stdlib.h>

// A suspended job keeps its GPUs and memory, so suspending is left to Slurm.
static bool leaves_its_nodes(job_record_t* job) {
  const uint16_t mode = slurm_job_preempt_mode(job);
  return mode == PREEMPT_MODE_REQUEUE || mode == PREEMPT_MODE_CANCEL;
}

static uint32_t tier_of(const job_record_t* job) {
  if (xstrstr(slurm_conf.preempt_type, "qos")) return job->qos_ptr ? job->qos_ptr->priority : 0;
  return job->part_ptr ? job->part_ptr->priority_tier : 0;
}

uint32_t read_victims(void* handle, enum railyard_victims which, struct railyard_victim* out,
                      uint32_t room) {
  const struct call* call = handle;
  const bool answered = which == RAILYARD_ANSWERED_VICTIMS;
  // A forecast need not ask for the list. Slurm would fill it with all that are on the nodes.
  const bool listed = answered && call->test->preemptees;
  list_t* jobs = listed ? *call->test->preemptees : call->test->preemptee_candidates;
  if (!jobs) return 0;
  uint32_t count = 0;
  list_itr_t* each = list_iterator_create(jobs);
  for (job_record_t* job; (job = list_next(each));) {
    if (!job->node_bitmap || !leaves_its_nodes(job)) continue;
    if (answered && !listed && !bit_overlap_any(job->node_bitmap, call->answer)) continue;
    if (count < room) {
      out[count] = (struct railyard_victim){job->job_id, tier_of(job), job->preempt_time != 0};
    }
    count++;
  }
  list_iterator_destroy(each);
  return count;
}

static int compare_ids(const void* left, const void* right) {
  const uint32_t a = *(const uint32_t*)left;
  const uint32_t b = *(const uint32_t*)right;
  return (a > b) - (a < b);
}

list_t* proposed_victims(const struct call* call, const struct railyard_proposal* proposal) {
  list_t* jobs = list_create(NULL);
  list_itr_t* each = list_iterator_create(call->test->preemptee_candidates);
  for (job_record_t* job; (job = list_next(each));) {
    if (bsearch(&job->job_id, proposal->victims, proposal->victim_count, sizeof job->job_id,
                compare_ids)) {
      list_append(jobs, job);
    }
  }
  list_iterator_destroy(each);
  return jobs;
}
