// Preloaded into slurmctld. The driver then sets its calendar and lets its schedulers run one pass
// at a time. Timers and network timeouts keep the real clock. Written for the threads of
// Slurm 22.05 and 24.11.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

// A thread's sleep number `begun` ends once `ended` has reached it.
struct gate {
  _Atomic int64_t begun, ended;
};

// Calendar in driver.py has the same layout.
static struct {
  _Atomic int64_t now, passes;
  struct gate background, backfill, review;
} * calendar;

static int (*real_wait)(pthread_cond_t*, pthread_mutex_t*);
static int (*real_timed_wait)(pthread_cond_t*, pthread_mutex_t*, const struct timespec*);
static int (*real_clock_wait)(pthread_cond_t*, pthread_mutex_t*, clockid_t, const struct timespec*);

__attribute__((constructor)) static void open_calendar(void) {
  const int file = open(getenv("CALENDAR_FILE"), O_RDWR | O_CLOEXEC);
  calendar = mmap(NULL, sizeof *calendar, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (calendar == MAP_FAILED) abort();
  close(file);
  unsetenv("LD_PRELOAD");
  real_wait = dlsym(RTLD_NEXT, "pthread_cond_wait");
  real_timed_wait = dlsym(RTLD_NEXT, "pthread_cond_timedwait");
  real_clock_wait = dlsym(RTLD_NEXT, "pthread_cond_clockwait");
}

static int is_thread(const char* name) {
  char own[16] = "";
  prctl(PR_GET_NAME, own);
  return strcmp(own, name) == 0;
}

static int nap(long microseconds) {
  return nanosleep(&(struct timespec){microseconds / 1000000, microseconds % 1000000 * 1000}, NULL);
}

static void sleep_at(struct gate* gate) {
  for (const int64_t number = ++gate->begun; gate->ended < number;) nap(2000);
}

time_t time(time_t* out) {
  const time_t now = calendar->now;
  if (out) *out = now;
  return now;
}

// Nothing of the run has to survive a crash.
int fsync(int file) {
  (void)file;
  return 0;
}

// The background loop starts the main scheduler. In 22.05 it sleeps a tenth of a second ten times a
// lap, and in 24.11 it waits once on a condition.
int usleep(useconds_t microseconds) {
  if (microseconds != 100000 || gettid() != getpid()) return nap(microseconds);
  static int sleeps;
  if (sleeps++ % 10 == 0) sleep_at(&calendar->background);
  return 0;
}

// The C++ library takes a wake-up for a timeout only if its steady clock agrees.
static __thread time_t seconds_slept;

int clock_gettime(clockid_t clock, struct timespec* out) {
  const int status = (int)syscall(SYS_clock_gettime, clock, out);
  if (clock == CLOCK_MONOTONIC) out->tv_sec += seconds_slept;
  return status;
}

int pthread_cond_clockwait(pthread_cond_t* condition, pthread_mutex_t* mutex, clockid_t clock,
                           const struct timespec* until) {
  if (!is_thread("railyard-waits")) return real_clock_wait(condition, mutex, clock, until);
  pthread_mutex_unlock(mutex);
  sleep_at(&calendar->review);
  seconds_slept += 2;
  pthread_mutex_lock(mutex);
  return ETIMEDOUT;
}

int pthread_cond_wait(pthread_cond_t* condition, pthread_mutex_t* mutex) {
  if (is_thread("sched_agent")) calendar->passes++;
  return real_wait(condition, mutex);
}

int pthread_cond_timedwait(pthread_cond_t* condition, pthread_mutex_t* mutex,
                           const struct timespec* until) {
  if (is_thread("bckfl") || gettid() == getpid()) {
    pthread_mutex_unlock(mutex);
    sleep_at(gettid() == getpid() ? &calendar->background : &calendar->backfill);
    pthread_mutex_lock(mutex);
    return ETIMEDOUT;
  }
  // The calendar starts a year ahead, which tells its deadlines from those of the real clock.
  struct timespec real, moved = *until;
  clock_gettime(CLOCK_REALTIME, &real);
  if (until->tv_sec > real.tv_sec + 180 * 86400) moved.tv_sec -= calendar->now - real.tv_sec;
  return real_timed_wait(condition, mutex, &moved);
}
