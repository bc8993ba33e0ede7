// Runs the verbs probe ahead of a batch script.
//
// By the time a task reaches this plugin's slurm_spank_task_init, another plugin such as pyxis may
// have moved it into a container, which has neither the probe nor srun and cannot be left. So the
// probe's process is forked earlier, and waits outside until the task tells it to start.
#pragma once

#include <slurm/spank.h>

#include "topo/health/settings.h"

namespace railyard {

/// Call in slurmstepd before it forks the task. `asked` says that --rails-probe was given. The
/// other functions do nothing unless this is a batch script, and it asked or the site's rule covers
/// it.
void plan_probe(spank_t spank, const ProbeSettings& settings, bool asked);

/// Call from slurm_spank_task_post_fork, when Slurm has put the task in its cgroups.
void note_task_is_confined();

/// Call from slurm_spank_task_init_privileged. The new process shares the task's cgroups, and
/// becomes the job's user before it does anything else.
void fork_probe(spank_t spank);

/// Call from slurm_spank_task_init, after the hints are set. Does not return when the job is
/// requeued, and never fails the job.
void probe_before_script(spank_t spank);

}  // namespace railyard
