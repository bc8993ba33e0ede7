#include "plugin/select/review.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/prctl.h>

#include "plugin/compat/controller.h"
#include "plugin/engine/crash_guard.h"
#include "plugin/select/queued.h"
#include "plugin/select/set_aside.h"

// Nothing announces the end of an epilog, so after a call the pauses grow from the first to the
// last.
enum { SHORTEST_PAUSE_MS = 10, LONGEST_PAUSE_MS = 1000 };

static pthread_t thread;
static sem_t call_for_review;
static atomic_bool started;
static atomic_bool stopping;
// Jobs may have verdicts or be set aside, which must be undone if Railyard is turned off.
static atomic_bool was_on;
// Held during a review, inside Slurm's locks.
static pthread_mutex_t reviewing = PTHREAD_MUTEX_INITIALIZER;
static const job_record_t* offered_job;

void begin_wait(job_record_t* job, time_t shown_start) {
  set_aside(job, shown_start);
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
  } else if (is_set_aside(job)) {
    job->state_reason = WAIT_TIME;
  } else {
    update_accounting(job);
    review_soon();
  }
  if (job->details->begin_time != shown) last_job_update = time(NULL);
}

static struct railyard_news review_waits(struct railyard_engine* engine) {
  const struct railyard_news news =
      railyard_review(engine, time(NULL), !slurmctld_diag_stats.bf_active);
  bool changed = news.gpus_freed;
  for (uint32_t i = 0; i < news.due_count && !slurmctld_config.scheduling_disabled; i++) {
    job_record_t* job = find_job_record(news.due[i]);
    if (!job || !is_set_aside(job)) continue;
    char* before = xstrdup(job->system_comment);
    offer_start(job);
    changed |= xstrcmp(before, job->system_comment) != 0;
    xfree(before);
  }
  if (changed) {
    // Backfill skips a cycle in which nothing has changed.
    last_job_update = time(NULL);
    queue_job_scheduler();
  }
  return news;
}

static struct railyard_news review_once(struct railyard_engine* engine, bool on) {
  const slurmctld_lock_t locks = {READ_LOCK, WRITE_LOCK, WRITE_LOCK, READ_LOCK, READ_LOCK};
  struct railyard_news news = {0};
  lock_slurmctld(locks);
  pthread_mutex_lock(&reviewing);
  if (!stopping && job_list && on) news = review_waits(engine);
  if (!stopping && job_list && !on) {
    release_all_jobs();
    queue_job_scheduler();
  }
  pthread_mutex_unlock(&reviewing);
  unlock_slurmctld(locks);
  return news;
}

// Returns whether a review was called for.
static bool pause_for(long milliseconds) {
  struct timespec until;
  clock_gettime(CLOCK_REALTIME, &until);
  until.tv_nsec += milliseconds * 1000000;
  until.tv_sec += until.tv_nsec / 1000000000;
  until.tv_nsec %= 1000000000;
  const bool called = sem_timedwait(&call_for_review, &until) == 0;
  while (sem_trywait(&call_for_review) == 0) continue;
  return called;
}

static void* keep_reviewing(void* engine) {
  prctl(PR_SET_NAME, "railyard-waits");
  railyard_enter(0);
  struct railyard_news news = {.jobs_wait = true};
  long pause = LONGEST_PAUSE_MS;
  for (time_t last = 0; !stopping;) {
    const bool called = pause_for(news.imminent ? pause : LONGEST_PAUSE_MS);
    pause = called ? SHORTEST_PAUSE_MS : MIN(2 * pause, LONGEST_PAUSE_MS);
    if (stopping || !controller_is_in_control()) continue;
    const bool on = railyard_state_of(engine) == RAILYARD_ON;
    const bool needed = on ? called || news.jobs_wait || last_job_update >= last : was_on;
    if (!needed) continue;
    was_on = on;
    last = time(NULL);
    news = review_once(engine, on);
  }
  return NULL;
}

void start_reviews(struct railyard_engine* engine) {
  was_on = railyard_state_of(engine) == RAILYARD_ON;
  if (!was_on) release_all_jobs();
  if (!engine || started) return;
  stopping = false;
  sem_init(&call_for_review, 0, 0);
  started = pthread_create(&thread, NULL, keep_reviewing, engine) == 0;
}

bool reviews_run(void) { return started && !stopping; }

bool review_soon(void) { return reviews_run() && sem_post(&call_for_review) == 0; }

void stop_reviews(bool join) {
  pthread_mutex_lock(&reviewing);
  stopping = true;
  pthread_mutex_unlock(&reviewing);
  if (!join || !atomic_exchange(&started, false)) return;
  sem_post(&call_for_review);
  pthread_join(thread, NULL);
  sem_destroy(&call_for_review);
}
