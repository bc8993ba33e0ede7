// StateDir/status.json, which railyardd rewrites after each sweep. map.json is rewritten only when
// it changes, so this file is what tells whether the map is fresh.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace railyard {

inline constexpr int kDaemonStatusVersion = 1;

/// Times are seconds since the epoch, and 0 means never.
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
