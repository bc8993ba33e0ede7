#include "plugin/select/review.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/prctl.h>

#include "plugin/compat/controller.h"

static pthread_t thread;
static sem_t call_for_review;
static atomic_bool started;
static atomic_bool stopping;
// Held during a review, inside Slurm's locks.
static pthread_mutex_t reviewing = PTHREAD_MUTEX_INITIALIZER;

// Returns whether it should be repeated even if no job changes.
static bool review_once(struct railyard_engine* engine, time_t now) {
  const slurmctld_lock_t locks = {
      .conf = READ_LOCK, .job = WRITE_LOCK, .node = READ_LOCK, .part = READ_LOCK};
  struct railyard_news found = {0};
  lock_slurmctld(locks);
  pthread_mutex_lock(&reviewing);
  if (!stopping && job_list) found = railyard_review(engine, now);
  if (found.wake_schedulers) {
    // Backfill skips a cycle in which nothing has changed.
    last_job_update = now;
    queue_job_scheduler();
  }
  pthread_mutex_unlock(&reviewing);
  unlock_slurmctld(locks);
  return found.jobs_wait;
}

static void* keep_reviewing(void* engine) {
  prctl(PR_SET_NAME, "railyard");
  bool jobs_wait = true;
  for (time_t last = 0; !stopping;) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec++;
    sem_timedwait(&call_for_review, &until);
    while (sem_trywait(&call_for_review) == 0) continue;
    if (stopping || slurmctld_config.shutdown_time || !controller_is_in_control()) continue;
    if (!jobs_wait && last_job_update < last) continue;
    last = time(NULL);
    jobs_wait = review_once(engine, last);
  }
  return NULL;
}

void start_reviews(struct railyard_engine* engine) {
  if (!engine || atomic_exchange(&started, true)) return;
  stopping = false;
  sem_init(&call_for_review, 0, 0);
  if (pthread_create(&thread, NULL, keep_reviewing, engine) != 0) started = false;
}

void review_soon(void) {
  if (started) sem_post(&call_for_review);
}

void stop_reviews(bool join) {
  pthread_mutex_lock(&reviewing);
  stopping = true;
  pthread_mutex_unlock(&reviewing);
  if (!join || !atomic_exchange(&started, false)) return;
  sem_post(&call_for_review);
  pthread_join(thread, NULL);
  sem_destroy(&call_for_review);
}
