#pragma once

#include "daemon/common/command.h"
#include "daemon/probe/job.h"

namespace railyard {

/// Tests this node alone, takes part in a step, or launches one; then reports and follows up.
ExitStatus run_probe(const ProbeOptions& options);

}  // namespace railyard
