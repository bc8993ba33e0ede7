// What the select plugin and railyardd say about themselves.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "topo/config/config.h"

namespace railyard {

/// Slurm skips a plugin that was built for another version with one log line, so this file is the
/// evidence that it runs.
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

/// StateDir/status.json, which railyardd rewrites after each sweep. map.json is rewritten only when
/// it changes, so this file is what tells whether the map is fresh. Times are seconds since the
/// epoch, and 0 means never.
struct DaemonStatus {
  /// The end of the last sweep, whatever came of it.
  std::int64_t swept_at = 0;
  /// The last time that a scan agreed with map.json.
  std::int64_t confirmed_at = 0;
  /// The map is stale after this: by then three more sweeps should have confirmed it.
  std::int64_t fresh_until = 0;
  /// Why the last sweep did not confirm the map; empty if it did.
  std::string problem;
  /// The last change of groups, rails or nodes, after which topology.conf may be out of date.
  std::int64_t structure_changed_at = 0;
  bool operator==(const DaemonStatus&) const = default;
};

std::string daemon_status_path(const std::string& state_dir);

/// Until when the faults of a map count. Where railyardd has never run, that is for a week after
/// the map's file was written.
std::int64_t fresh_until(const std::optional<DaemonStatus>& status, std::int64_t written_at);

/// Empty when railyardd has never run there. Throws InputError for a damaged or newer file.
std::optional<DaemonStatus> load_daemon_status(const std::string& state_dir);

/// Throws std::system_error.
void save_daemon_status(const std::string& state_dir, const DaemonStatus& status);

}  // namespace railyard
