#include "plugin/select/select.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "plugin/compat/controller.h"
#include "plugin/engine/crash_guard.h"
#include "plugin/engine/engine.h"

// The true begin time, a comma, and the one that stands in for it.
static const char record[] = RAILYARD_VARIABLE_PREFIX "SET_ASIDE=";

void set_aside(job_record_t* job, time_t until) {
  bring_back(job);
  job_details_t* details = job->details;
  char* assignment = xstrdup_printf("%s%ld,%ld", record, (long)details->begin_time, (long)until);
  append_variable(details, assignment);
  xfree(assignment);
  details->begin_time = until;
}

bool is_set_aside(const job_record_t* job) {
  const char* times = job->details ? find_variable(job->details, record) : NULL;
  const char* until = times ? strchr(times, ',') : NULL;
  return until && job->details->begin_time == strtol(until + 1, NULL, 10);
}

bool bring_back(job_record_t* job) {
  job_details_t* details = job->details;
  const char* times = details ? find_variable(details, record) : NULL;
  if (!times) return false;
  if (is_set_aside(job)) {
    const time_t eligible = strtol(times, NULL, 10);
    if (details->accrue_time == details->begin_time) details->accrue_time = eligible;
    details->begin_time = eligible;
  }
  remove_variables(details, record);
  return true;
}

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
                                    .time_limit = ended ? 0 : time_limit_of(job),
                                    .uid = job->user_id,
                                    .partition = job->partition};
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
  int64_t from;
  int64_t until;
  int64_t* starts;
  uint32_t count;
  int64_t on_all_nodes;
};

// Backfill leaves its plan for each job in `sched_nodes` and `start_time`.
static int collect_if_ahead(void* item, void* found) {
  job_record_t* job = item;
  struct planned_starts* plans = found;
  if (!job->sched_nodes || !job->start_time || job == plans->own.job_ptr) return 0;
  if (job->start_time < plans->from || job->start_time > plans->until) return 0;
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

bool read_planned_starts(void* call, int64_t from, int64_t until, int64_t* starts) {
  struct planned_starts plans = {
      queue_entry(((struct call*)call)->job), from, until, starts, 0, INT64_MAX};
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

// Ends every wait, and removes the verdicts of pending jobs. It is safe after a crash too.
static void release_all_jobs(void) {
  if (job_list) list_for_each(job_list, release_if_pending, NULL);
}

void set_comment(uint32_t id, const char* text) {
  job_record_t* job = find_job_record(id);
  if (!job) return;
  xfree(job->system_comment);
  if (*text) job->system_comment = xstrdup(text);
  announce_change(job);
}

static struct railyard_engine* _Atomic reviewed;
// Jobs may have verdicts or be set aside, which must be undone if Railyard is turned off.
static atomic_bool was_on;
static const job_record_t* offered_job;

void begin_wait(job_record_t* job, time_t shown_start) {
  set_aside(job, shown_start);
  was_on = true;
  if (job == offered_job) return;
  last_job_update = time(NULL);
  // The pass that asked has just closed the job's partition.
  schedule(false);
}

// Slurm asks the engine, which lets the job start, has it wait on, or finds its GPUs gone.
static void offer_start(job_record_t* job) {
  const time_t shown = job->details->begin_time;
  bring_back(job);
  // Backfill plans a job in the cycle in which its wait begins.
  job->start_time = 0;
  xfree(job->sched_nodes);
  job->details->features_use = job->details->features;
  job->details->feature_list_use = job->details->feature_list;
  offered_job = job;
  railyard_enter(job->job_id);
  const bool runs =
      job_independent(job) && job_limits_check(&job, false) == WAIT_NO_REASON && start_job(job);
  railyard_leave();
  offered_job = NULL;
  if (runs) {
    log_var(LOG_LEVEL_INFO, "railyard: JobId=%u starts on %s after its wait", job->job_id,
            job->nodes);
    schedule_job_save();
    schedule_node_save();
    queue_job_scheduler();
  } else if (is_set_aside(job)) {
    job->state_reason = WAIT_TIME;
  } else {
    update_accounting(job);
  }
  if (job->details->begin_time != shown) last_job_update = time(NULL);
}

// Says whether any job waits.
static bool review_waits(void) {
  const struct railyard_news news =
      railyard_review(reviewed, time(NULL), !slurmctld_diag_stats.bf_active);
  for (uint32_t i = 0; i < news.due_count && !slurmctld_config.scheduling_disabled; i++) {
    job_record_t* job = find_job_record(news.due[i]);
    if (job && is_set_aside(job)) offer_start(job);
  }
  return news.jobs_wait;
}

bool reviews_run(void) { return reviewed && controller_is_in_control(); }

void review_jobs(void) {
  static time_t last;
  static bool jobs_wait;
  const bool on = railyard_state_of(reviewed) == RAILYARD_ON;
  if (!reviews_run() || (on == was_on && !(on && (jobs_wait || last_job_update >= last)))) return;
  was_on = on;
  last = time(NULL);
  const slurmctld_lock_t locks = {READ_LOCK, WRITE_LOCK, WRITE_LOCK, READ_LOCK, READ_LOCK};
  lock_slurmctld(locks);
  if (reviews_run() && on) jobs_wait = review_waits();
  if (reviews_run() && !on) release_all_jobs();
  unlock_slurmctld(locks);
}

void review_for(struct railyard_engine* engine) {
  was_on = railyard_state_of(engine) == RAILYARD_ON;
  if (engine && !was_on) release_all_jobs();
  reviewed = engine;
}

static bool any_limit(const uint64_t* by_tres) {
  for (int i = 0; by_tres && i < slurmctld_tres_cnt; i++) {
    if (by_tres[i] != INFINITE64) return true;
  }
  return false;
}

// Under NoReserve, backfill tests a job with a limit of one minute.
static bool qos_is_shared(const slurmdb_qos_rec_t* qos) {
  return qos &&
         ((qos->flags & QOS_FLAG_NO_RESERVE) || qos->grp_jobs != INFINITE ||
          qos->grp_wall != INFINITE || qos->max_jobs_pa != INFINITE ||
          qos->max_jobs_pu != INFINITE || any_limit(qos->grp_tres_ctld) ||
          any_limit(qos->grp_tres_mins_ctld) || any_limit(qos->grp_tres_run_mins_ctld) ||
          any_limit(qos->max_tres_pa_ctld) || any_limit(qos->max_tres_pu_ctld) ||
          any_limit(qos->max_tres_run_mins_pa_ctld) || any_limit(qos->max_tres_run_mins_pu_ctld));
}

static bool association_is_shared(const slurmdb_assoc_rec_t* assoc) {
  return assoc &&
         (assoc->grp_jobs != INFINITE || assoc->grp_wall != INFINITE ||
          assoc->max_jobs != INFINITE || any_limit(assoc->grp_tres_ctld) ||
          any_limit(assoc->grp_tres_mins_ctld) || any_limit(assoc->grp_tres_run_mins_ctld) ||
          (assoc->usage && association_is_shared(assoc->usage->parent_assoc_ptr)));
}

// Slurm charges a quota when a job starts, so a later job could use it up. It also checks a job's
// own limits only after the select plugin has answered.
static bool quota_is_safe(job_record_t* job) {
  if (!(accounting_enforce & ACCOUNTING_ENFORCE_LIMITS)) return true;
  assoc_mgr_lock_t locks = {.assoc = READ_LOCK, .qos = READ_LOCK};
  assoc_mgr_lock(&locks);
  const bool shared = qos_is_shared(job->qos_ptr) || qos_is_shared(job->part_ptr->qos_ptr) ||
                      association_is_shared(job->assoc_ptr);
  assoc_mgr_unlock(&locks);
  return !shared && job->tres_req_cnt &&
         acct_policy_job_runnable_post_select(job, job->tres_req_cnt, false);
}

// Only GPUs, and counts of CPUs and memory, can be kept for a job.
static bool needs_more_than_is_kept(const struct call* call) {
  const job_record_t* job = call->job;
  const uint16_t rows = job->part_ptr->max_share & ~SHARED_FORCE;
  const bool shares_cores = rows > 1 && job->details->share_res == 1;
  const bool needs_certain_cores =
      call->gpus && !job_takes_whole_nodes(job) &&
      ((job->bit_flags & GRES_ENFORCE_BIND) || call->gpus->gres_per_socket);
  return job->license_list || call->other_gres || job->burst_buffer || job->reboot ||
         job_shuns_others(job) || shares_cores || needs_certain_cores;
}

// An array's tasks share one record, and a federated job may start on another cluster.
bool may_wait(void* handle) {
  const struct call* call = handle;
  job_record_t* job = call->job;
  const bool is_one_job = !job->array_recs && job->array_task_id == NO_VAL && !job->fed_details;
  const bool has_own_times = (job->deadline && job->deadline != NO_VAL) || job->time_min ||
                             job->resv_name || job->resv_ptr || job_is_expedited(job);
  return reviews_run() && is_one_job && !has_own_times && !job_has_alternatives(job) &&
         !needs_more_than_is_kept(call) && quota_is_safe(job);
}
