// railyardd's loop of sweeps, of which one runs for each StateDir.
#pragma once

#include <optional>
#include <string>

#include "daemon/common/command.h"

namespace railyard {

struct DaemonOptions {
  /// Must exist when given. The default one need not.
  std::optional<std::string> config_path;
  bool once = false;
};

/// Sweeps until SIGTERM or SIGINT, and then gives Fine. With `once`, gives Fine for a confirmed
/// map, Findings for a scan that is held back, and BadInput for a failure or a stop.
ExitStatus run_daemon(const DaemonOptions& options);

}  // namespace railyard
