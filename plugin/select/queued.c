#include "plugin/select/queued.h"

#include <stdlib.h>
#include <string.h>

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
    // Until the next pass, after a wait has ended.
    case WAIT_TIME:
      return true;
    default:
      return false;
  }
}

static enum railyard_standing standing_of(const job_record_t* job) {
  if (!IS_JOB_PENDING(job) || IS_JOB_REVOKED(job) || !job->details || !job->part_ptr)
    return RAILYARD_ENDED;
  if (job->priority == 0) return RAILYARD_PARKED;
  if (is_set_aside(job))
    return job->state_reason == WAIT_DEPENDENCY ? RAILYARD_PARKED : RAILYARD_QUEUED;
  const bool begun = job->details->begin_time <= time(NULL);
  return begun && only_lacks_nodes(job) ? RAILYARD_QUEUED : RAILYARD_PARKED;
}

static int collect_if_noted(void* item, void* found) {
  const job_record_t* job = item;
  struct noted_jobs* jobs = found;
  if (IS_JOB_RUNNING(job) || IS_JOB_SUSPENDED(job)) return 0;
  const bool aside = is_set_aside(job);
  if (!job->system_comment && !aside) return 0;
  const enum railyard_standing standing = standing_of(job);
  // Most are these, and their verdicts stay.
  if (standing == RAILYARD_ENDED && job->nodes && *job->nodes && !job->restart_cnt && !aside)
    return 0;
  if (jobs->count < jobs->room) {
    const bool ended = standing == RAILYARD_ENDED;
    jobs->out[jobs->count] =
        (struct railyard_noted_job){.id = job->job_id,
                                    .standing = standing,
                                    .set_aside = aside,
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

// Past so many nodes, a plan is taken to cover them all.
enum { MAX_PLANNED_NODES = 10000 };

struct planned_starts {
  job_queue_rec_t own;
  int64_t* starts;
  uint32_t count;
  int64_t on_all_nodes;
};

// Backfill leaves its plan for each job in `sched_nodes` and `start_time`.
static int collect_if_ahead(void* item, void* found) {
  job_record_t* job = item;
  struct planned_starts* plans = found;
  if (!job->sched_nodes || !job->start_time || job == plans->own.job_ptr) return 0;
  if (standing_of(job) == RAILYARD_ENDED || job->priority == 0 || is_set_aside(job)) return 0;
  job_queue_rec_t other = queue_entry(job);
  const job_queue_rec_t* pair[] = {&other, &plans->own};
  // Of a job with several partitions, the record shows only the rank in the last one that was
  // tried.
  if (!job_has_alternatives(job) && sort_job_queue2(&pair[0], &pair[1]) > 0) return 0;
  if (plans->count > MAX_PLANNED_NODES) {
    plans->on_all_nodes = MIN(plans->on_all_nodes, job->start_time);
    return 0;
  }
  void* names = hostlist_create(job->sched_nodes);
  for (char* name; names && (name = hostlist_shift(names)); free(name)) {
    const node_record_t* node = find_node_record(name);
    if (node) plans->starts[node->index] = MIN(plans->starts[node->index], job->start_time);
    plans->count++;
  }
  if (names) hostlist_destroy(names);
  return 0;
}

bool read_planned_starts(void* call, int64_t* starts) {
  struct planned_starts plans = {queue_entry(((struct call*)call)->job), starts, 0, INT64_MAX};
  list_for_each(job_list, collect_if_ahead, &plans);
  for (int i = 0; i < node_record_count; i++) starts[i] = MIN(starts[i], plans.on_all_nodes);
  return plans.count > 0;
}

enum railyard_claim claim_on(void* call, uint32_t waiting_job) {
  job_record_t* waiter = find_job_record(waiting_job);
  if (!waiter || standing_of(waiter) != RAILYARD_QUEUED || !is_set_aside(waiter)) {
    return RAILYARD_LAPSED;
  }
  job_queue_rec_t preemptor = queue_entry(((struct call*)call)->job);
  job_queue_rec_t preemptee = queue_entry(waiter);
  const bool preempts = slurm_preemption_enabled() &&
                        preempt_g_job_preempt_check(&preemptor, &preemptee) &&
                        slurm_job_preempt_mode(waiter) != PREEMPT_MODE_OFF;
  return preempts ? RAILYARD_PREEMPTABLE : RAILYARD_BINDING;
}

bool tend_node(uint32_t index) {
  node_record_t* node = node_record_table_ptr[index];
  node->last_busy = time(NULL);
  return IS_NODE_COMPLETING(node) || IS_NODE_UNKNOWN(node);
}

// Backfill skips a cycle in which nothing has changed.
static void announce_change(const job_record_t* job) {
  last_job_update = time(NULL);
  if (!IS_JOB_RUNNING(job)) queue_job_scheduler();
}

// Accounting may have been told the begin time that stood in for the true one.
static void release(job_record_t* job) {
  if (!bring_back(job)) return;
  update_accounting(job);
  announce_change(job);
}

void move_set_aside(uint32_t id, int64_t until) {
  job_record_t* job = find_job_record(id);
  if (job && until == 0) release(job);
  if (!job || until == 0 || until == job->details->begin_time) return;
  set_aside(job, until);
  last_job_update = time(NULL);
}

void clear_verdict(job_record_t* job) {
  static const char start[] = "railyard: ";
  char* line = job->system_comment;
  while (line && strncmp(line, start, sizeof start - 1) != 0) {
    if ((line = strchr(line, '\n'))) line++;
  }
  if (!line) return;
  const char* next = strchr(line, '\n');
  memmove(line, next ? next + 1 : "", next ? strlen(next) : 1);
  if (!*job->system_comment) xfree(job->system_comment);
  last_job_update = time(NULL);
}

static int release_if_pending(void* item, void* unused) {
  (void)unused;
  job_record_t* job = item;
  if (IS_JOB_PENDING(job) || is_set_aside(job)) clear_verdict(job);
  release(job);
  return 0;
}

void release_all_jobs(void) {
  if (job_list) list_for_each(job_list, release_if_pending, NULL);
}

void set_comment(uint32_t id, const char* text) {
  job_record_t* job = find_job_record(id);
  if (!job) return;
  xfree(job->system_comment);
  if (*text) job->system_comment = xstrdup(text);
  announce_change(job);
}
