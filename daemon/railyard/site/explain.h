// `railyard explain JOBID`. All that it needs is in the job's SystemComment, so it works wherever
// scontrol does, with no map and no shared file system.
#pragma once

#include "daemon/common/command.h"

namespace railyard {

void add_explain_command(Command& program);

}  // namespace railyard
