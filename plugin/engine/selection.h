// The answer to one of Slurm's questions about one job: propose a placement, let the stock plugin
// confirm it, and leave the choice to the stock plugin where that fails.
#pragma once

#include "plugin/engine/workspace.h"

namespace railyard {

/// `work` must be up to date, and have a snapshot whose mode is not Off.
railyard_decision select_nodes_for(Workspace& work, const railyard_job& job);

}  // namespace railyard
