// One task's part in a run of the probe.
#pragma once

#include "topo/probe/options.h"
#include "topo/probe/watchdog.h"

namespace railyard {

/// Every task of the step calls this, and all get the same report. Trouble along the way becomes
/// its `problem`. Throws InputError on bad options, before it contacts any other task.
ProbeReport take_part(const ProbeOptions& options, Watchdog& watchdog);

}  // namespace railyard
