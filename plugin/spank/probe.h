// Runs the verbs probe ahead of a batch script.
#pragma once

#include <slurm/spank.h>

#include "topo/health/settings.h"

namespace railyard {

/// Call from slurm_spank_task_init, which runs as the job's user, after the hints are set. `asked`
/// says that --rails-probe was given. Returns at once unless this is a batch script, and it asked
/// or the site's rule covers it. Does not return when the job is requeued, and never fails the job.
void probe_before_script(spank_t spank, const ProbeSettings& settings, bool asked);

}  // namespace railyard
