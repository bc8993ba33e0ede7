// The step that srun is about to launch, and its job. SPANK tells a plugin its size but not its
// layout, so this reaches through the handle. Both structures are private to Slurm
// (src/common/spank.c and spank.h), and are the same in every release from 22.05 to 26.05.
#pragma once

#include <slurm/slurm.h>
#include <slurm/spank.h>

#include <cstring>
#include <string>

#include "plugin/compat/known_release.h"

namespace railyard {

/// Call from slurm_spank_local_user_init. Null under a release that nobody has compared, and
/// wherever what lies behind the handle is not what SPANK's own calls report.
inline slurm_step_layout_t* launched_step_layout(spank_t spank) {
  struct LauncherJob {
    uid_t user;
    gid_t group;
    uint32_t job;
    uint32_t step;
    slurm_step_layout_t* layout;
    int argument_count;
    char** arguments;
  };
  struct Handle {
    int magic;
    void* plugin;
    int phase;
    const LauncherJob* job;
  } handle{};
  constexpr int kHandleMagic = 0x00a5a500;

  LauncherJob told{};
  uint32_t tasks = 0;
  if (!LAUNCHED_STEP_IS_KNOWN || spank_get_item(spank, S_JOB_ID, &told.job) != ESPANK_SUCCESS)
    return nullptr;
  spank_get_item(spank, S_JOB_STEPID, &told.step);
  spank_get_item(spank, S_JOB_ARGV, &told.argument_count, &told.arguments);
  spank_get_item(spank, S_JOB_TOTAL_TASK_COUNT, &tasks);
  std::memcpy(&handle, spank, sizeof handle);
  const LauncherJob* job = handle.magic == kHandleMagic ? handle.job : nullptr;
  const bool agrees = job != nullptr && job->job == told.job && job->step == told.step &&
                      job->arguments == told.arguments && job->layout != nullptr &&
                      job->layout->task_cnt == tasks && job->layout->tids != nullptr;
  return agrees ? job->layout : nullptr;
}

/// Asks the controller for the host list of the nodes that the job has now. Empty if that fails.
inline std::string current_nodes_of(uint32_t job) {
#if SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(26, 5, 0)
  slurm_step_id_t id{};
  id.job_id = job;
  id.step_id = id.step_het_comp = NO_VAL;
#else
  const uint32_t id = job;
#endif
  resource_allocation_response_msg_t* answer = nullptr;
  if (slurm_allocation_lookup(id, &answer) != SLURM_SUCCESS || answer == nullptr) return "";
  std::string nodes = answer->node_list == nullptr ? "" : answer->node_list;
  slurm_free_resource_allocation_response_msg(answer);
  return nodes;
}

}  // namespace railyard
