// What the select plugin says about itself. Slurm skips a plugin that was built for another version
// with one log line, so this file is the evidence that it runs.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "topo/config/config.h"

namespace railyard {

struct ControllerStatus {
  /// Seconds since the epoch. A file left by a killed controller has a time before the BOOT_TIME
  /// in `scontrol show config`.
  std::int64_t loaded_at = 0;
  std::int64_t pid = 0;
  Mode mode = Mode::On;
  std::string map_path;
  /// Of the map in use; empty when there is none.
  std::optional<std::int64_t> map_scanned_at;
  /// Why the file on disk is not the one in use; empty when it is.
  std::string config_problem;
  std::string map_problem;
  /// Why ended jobs are not being written; empty when they are.
  std::string history_problem;
  bool operator==(const ControllerStatus&) const = default;
};

/// It lies in Slurm's StateSaveLocation, the one folder that slurmctld can always write. The plugin
/// removes it when the controller stops.
std::string controller_status_path(const std::string& state_save_location);

/// The plugins leave this file when their code crashes slurmctld, and stay off while it is there.
std::string crash_path(const std::string& state_save_location);

/// What that file says, as a clause; empty when there is none.
std::string describe_crash(const std::string& state_save_location);

void save_controller_status(const std::string& path, const ControllerStatus& status);

/// Empty when there is no such file. Throws InputError for one that cannot be read or understood.
std::optional<ControllerStatus> load_controller_status(const std::string& path);

}  // namespace railyard
