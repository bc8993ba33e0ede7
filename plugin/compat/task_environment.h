// spank_setenv clears a buffer of 256 KiB for each call. In a task that has just been forked, the
// page faults of that were a third of what the SPANK plugin added to a launch.
#pragma once

#include <slurm/spank.h>

// libslurm exports it, but no installed header declares it.
extern "C" __attribute__((weak)) int slurm_env_array_overwrite(char*** array, const char* name,
                                                               const char* value);

namespace railyard {

/// In slurmstepd, for a variable that is already set: another could move Slurm's array.
inline void change_variable(spank_t spank, const char* name, const char* value) {
  char** array = nullptr;
  if (slurm_env_array_overwrite != nullptr &&
      spank_get_item(spank, S_JOB_ENV, &array) == ESPANK_SUCCESS) {
    slurm_env_array_overwrite(&array, name, value);
  } else {
    spank_setenv(spank, name, value, 1);
  }
}

}  // namespace railyard
