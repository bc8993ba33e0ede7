// The entry points, in C because spank.h gives them no linkage for C++. None can fail a job
// that Slurm has accepted.
#include <stdlib.h>

#include "plugin/spank/contexts.h"

SPANK_PLUGIN(railyard, 1)

int slurm_spank_init(spank_t spank, int count, char* arguments[]) {
  const spank_context_t context = spank_context();
  if (context == S_CTX_LOCAL || context == S_CTX_ALLOCATOR || context == S_CTX_REMOTE) {
    railyard_register_options(spank);
  }
  if (context == S_CTX_LOCAL || context == S_CTX_ALLOCATOR)
    railyard_client_drop_inherited_options();
  if (context == S_CTX_REMOTE) railyard_step_load_config(count, arguments);
  return ESPANK_SUCCESS;
}

int slurm_spank_init_post_opt(spank_t spank, int count, char* arguments[]) {
  (void)count, (void)arguments;
  const spank_context_t context = spank_context();
  if (context != S_CTX_LOCAL && context != S_CTX_ALLOCATOR) return ESPANK_SUCCESS;
  railyard_client_drop_hints(context == S_CTX_ALLOCATOR);
  // Slurm ignores the failure of an optional plugin, and would submit the job.
  if (!railyard_client_check_options(spank)) exit(EXIT_FAILURE);
  railyard_client_prepare_step();
  return ESPANK_SUCCESS;
}

int slurm_spank_local_user_init(spank_t spank, int count, char* arguments[]) {
  (void)count, (void)arguments;
  railyard_client_order_tasks(spank);
  return ESPANK_SUCCESS;
}

int slurm_spank_user_init(spank_t spank, int count, char* arguments[]) {
  (void)count, (void)arguments;
  railyard_step_read_node(spank);
  railyard_step_prepare(spank);
  railyard_step_plan_probe(spank);
  return ESPANK_SUCCESS;
}

int slurm_spank_task_post_fork(spank_t spank, int count, char* arguments[]) {
  (void)spank, (void)count, (void)arguments;
  railyard_step_task_is_confined();
  return ESPANK_SUCCESS;
}

int slurm_spank_task_init_privileged(spank_t spank, int count, char* arguments[]) {
  (void)count, (void)arguments;
  railyard_step_fork_probe(spank);
  return ESPANK_SUCCESS;
}

int slurm_spank_task_init(spank_t spank, int count, char* arguments[]) {
  (void)count, (void)arguments;
  railyard_step_prepare_task(spank);
  return ESPANK_SUCCESS;
}
