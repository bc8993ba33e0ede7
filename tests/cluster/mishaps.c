// Preloaded into slurmctld. Each mishap lasts while a file of its name is in $MISHAPS.
//   crash_in_railyard, abort_in_railyard   a bitmap call that comes from the select plugin
//   hang                                   stat() of a path that starts with $HANGING
// Each lock that Railyard's plugins take adds a byte to the file `locks`, if that exists.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

static int open_mishap(const char* name) {
  char path[512];
  (void)snprintf(path, sizeof path, "%s/%s", getenv("MISHAPS"), name);
  return open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
}

static bool happens(const char* name) {
  const int file = open_mishap(name);
  return file >= 0 && close(file) == 0;
}

static bool is_railyards(const void* code) {
  Dl_info found;
  return dladdr(code, &found) && strstr(found.dli_fname, "/lib/railyard");
}

void slurm_bit_copybits(void* to, void* from) {
  if (is_railyards(__builtin_return_address(0))) {
    if (happens("crash_in_railyard")) (void)raise(SIGSEGV);
    if (happens("abort_in_railyard")) abort();
  }
  ((void (*)(void*, void*))dlsym(RTLD_NEXT, "slurm_bit_copybits"))(to, from);
}

int stat(const char* restrict path, struct stat* restrict out) {
  const char* hanging = getenv("HANGING");
  while (hanging && strncmp(path, hanging, strlen(hanging)) == 0 && happens("hang")) usleep(100000);
  return fstatat(AT_FDCWD, path, out, 0);
}

// Slurm's locks are of this kind.
int pthread_rwlock_wrlock(pthread_rwlock_t* lock) {
  char thread[16] = "";
  prctl(PR_GET_NAME, thread);
  const int count = strncmp(thread, "railyard", 8) == 0 ? open_mishap("locks") : -1;
  if (count >= 0 && write(count, "x", 1) >= 0) close(count);
  return ((int (*)(pthread_rwlock_t*))dlsym(RTLD_NEXT, "pthread_rwlock_wrlock"))(lock);
}
