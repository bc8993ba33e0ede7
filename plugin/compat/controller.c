#include "plugin/compat/controller.h"

#include <stdlib.h>
#include <unistd.h>

#pragma weak slurmctld_primary

static pid_t exiting_process;
static void (*exit_action)(void);

static void run_exit_action(void) {
  if (getpid() == exiting_process) exit_action();
}

void before_exit(void (*action)(void)) {
  if (!exit_action) atexit(run_exit_action);
  exit_action = action;
  exiting_process = getpid();
}

// A backup never calls itself primary, but runs the thread that saves state while it has control.
bool controller_is_in_control(void) {
  return !slurmctld_config.shutdown_time && (slurmctld_primary || slurmctld_config.thread_id_save);
}
