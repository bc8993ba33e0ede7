#include "plugin/select/queued.h"

#include "plugin/select/request.h"
#include "plugin/select/set_aside.h"

struct noted_jobs {
  struct railyard_noted_job* out;
  uint32_t room;
  uint32_t count;
};

static bool only_lacks_nodes(const job_record_t* job) {
  switch (job->state_reason) {
    case WAIT_NO_REASON:
    case WAIT_RESOURCES:
    case WAIT_PRIORITY:
    case WAIT_NODE_NOT_AVAIL:
      return true;
    default:
      return false;
  }
}

static enum railyard_standing standing_of(const job_record_t* job) {
  if (!IS_JOB_PENDING(job) || !job->details || !job->part_ptr) return RAILYARD_ENDED;
  if (job->priority == 0) return RAILYARD_PARKED;
  if (is_set_aside(job)) return RAILYARD_QUEUED;
  const bool begun = job->details->begin_time <= time(NULL);
  return begun && only_lacks_nodes(job) ? RAILYARD_QUEUED : RAILYARD_PARKED;
}

static int collect_if_noted(void* item, void* found) {
  const job_record_t* job = item;
  struct noted_jobs* jobs = found;
  if (!job->system_comment || IS_JOB_RUNNING(job) || IS_JOB_SUSPENDED(job)) return 0;
  const enum railyard_standing standing = standing_of(job);
  // Most are these, and their verdicts stay.
  if (standing == RAILYARD_ENDED && job->nodes && *job->nodes && !job->restart_cnt) return 0;
  if (jobs->count < jobs->room) {
    const bool ended = standing == RAILYARD_ENDED;
    jobs->out[jobs->count] =
        (struct railyard_noted_job){.id = job->job_id,
                                    .standing = standing,
                                    .comment = job->system_comment,
                                    .request = ended ? 0 : request_digest(job),
                                    .time_limit = ended ? 0 : time_limit_of(job)};
  }
  jobs->count++;
  return 0;
}

uint32_t read_noted_jobs(struct railyard_noted_job* out, uint32_t room) {
  struct noted_jobs jobs = {.out = out, .room = room};
  if (job_list) list_for_each(job_list, collect_if_noted, &jobs);
  return jobs.count;
}

static bool qos_preempts(const job_record_t* job, const job_record_t* other) {
  bitstr_t* victims = job->qos_ptr ? job->qos_ptr->preempt_bitstr : NULL;
  return victims && other->qos_id < (uint32_t)bit_size(victims) && bit_test(victims, other->qos_id);
}

enum railyard_precedence precedence(void* call, uint32_t waiting_job) {
  const job_record_t* job = ((struct call*)call)->job;
  const job_record_t* waiter = find_job_record(waiting_job);
  if (!waiter || standing_of(waiter) != RAILYARD_QUEUED) return RAILYARD_GONE;
  const uint16_t tier = job->part_ptr->priority_tier;
  if (tier > waiter->part_ptr->priority_tier || qos_preempts(job, waiter)) {
    return RAILYARD_OVERRULES;
  }
  // A job that is being submitted has no priority yet.
  const bool higher = job->priority != NO_VAL && job->priority > waiter->priority;
  const bool older = job->priority == waiter->priority && job->job_id < waiting_job;
  const bool same_tier = tier == waiter->part_ptr->priority_tier;
  return same_tier && (higher || older) ? RAILYARD_AHEAD : RAILYARD_BEHIND;
}

// Slurm starts a job at submission, as srun --immediate needs, only if each job ahead of it has one
// of a few reasons to be passed over. So a waiting job is given such a reason, and shows the one
// that it had. Its hold keeps the newcomer off its nodes.
void set_waiting(uint32_t id, bool waiting) {
  job_record_t* job = find_job_record(id);
  if (!job || !IS_JOB_PENDING(job)) return;
  const uint32_t reason = job->state_reason;
  if (waiting && (reason == WAIT_RESOURCES || reason == WAIT_PRIORITY)) {
    xfree(job->state_desc);
    job->state_desc = xstrdup(reason == WAIT_RESOURCES ? "Resources" : "Priority");
    job->state_reason = WAIT_NODE_NOT_AVAIL;
  } else if (!waiting && reason == WAIT_NODE_NOT_AVAIL) {
    const bool resources = xstrcmp(job->state_desc, "Resources") == 0;
    if (!resources && xstrcmp(job->state_desc, "Priority") != 0) return;
    xfree(job->state_desc);
    job->state_reason = resources ? WAIT_RESOURCES : WAIT_PRIORITY;
  }
}

void set_comment(uint32_t id, const char* text) {
  job_record_t* job = find_job_record(id);
  if (!job) return;
  xfree(job->system_comment);
  if (*text) job->system_comment = xstrdup(text);
  last_job_update = time(NULL);
}
