#include "plugin/select/review.h"

#include <stdatomic.h>

#include "plugin/compat/controller.h"
#include "plugin/engine/crash_guard.h"
#include "plugin/select/queued.h"
#include "plugin/select/set_aside.h"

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
