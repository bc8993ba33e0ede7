// What railyardd writes: its log, the map, its memory and its metrics.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "topo/base/file.h"
#include "topo/config/config.h"
#include "topo/model/rail_map.h"
#include "topo/store/daemon_memory.h"
#include "topo/store/marks.h"
#include "topo/store/status.h"

namespace railyard {

// railyardd's log, which is its standard error.

/// With syslog's numbers.
enum class Severity : std::uint8_t { Error = 3, Warning = 4, Info = 6 };

/// One line, made printable, with the time or with the level that the journal reads.
void log_line(Severity severity, std::string_view text);

/// Logs a trouble when it appears, and not again in each sweep that it lasts.
class TroubleLog {
 public:
  void report(Severity severity, const std::string& text);
  void next_sweep();

 private:
  std::set<std::string> last_sweep_;
  std::set<std::string> this_sweep_;
};

// Keeps StateDir/map.json equal to the last good map.

enum class MapChange : std::uint8_t { None, Health, Structure };

class Publisher {
 public:
  /// Starts from the map that is there, or from the spare copy if that one is damaged. With no
  /// map.json it starts afresh.
  explicit Publisher(std::string path);

  /// The last map that reached the disk, or null.
  const RailMap* current() const { return current_ ? &*current_ : nullptr; }

  /// Writes the map and logs how it differs, unless only scanned_at does: each new file makes
  /// slurmctld load it. Throws std::exception and keeps the old map when the write fails.
  MapChange publish(RailMap map);

  /// Writes the current map again if the file was removed, damaged or replaced.
  void repair();

 private:
  std::string spare_path() const { return path_ + ".spare"; }
  void write(const RailMap& map);

  std::string path_;
  std::optional<RailMap> current_;
  std::optional<FileStamp> written_;
};

// railyardd's own part of the Prometheus text file.

enum class SweepResult : std::uint8_t { Ok, HeldBack, Failed };

struct DaemonMetrics {
  /// Indexed by SweepResult. The totals count from the daemon's start.
  std::array<std::uint64_t, 3> sweeps{};
  std::uint64_t counter_reads = 0;
  std::uint64_t inventory_failures = 0;
  double scan_seconds = 0;
  std::size_t held_back_scans = 0;
  std::size_t damped_links = 0;
  std::size_t inventories = 0;
};

std::string daemon_metrics_text(const DaemonMetrics& metrics, const DaemonStatus& status);

// Its memory, its metrics, and its part in the marks and the
// history.

std::string metrics_path(const Config& config);

/// An empty memory, and a line in the log, if the file is damaged. Counter readings older than
/// ErrorWindow are dropped, since all the errors since then would seem recent.
SweepHistory recall_memory(const Config& config, std::int64_t now);

/// Throws std::system_error.
void store_memory(const Config& config, const SweepHistory& memory);

/// Zero when MKeyFile is not set. Throws InputError, which never quotes the file.
std::uint64_t load_m_key(const Config& config);

/// Brings `marks` up to date, and copies SlurmUser's to StateDir, where every user can read them.
/// Throws std::exception, and `marks` are then the newest that could be read.
void follow_marks(const Config& config, Marks& marks);

/// Notes in StateDir which of the map's findings and marked ports are new and which have cleared.
/// Throws std::exception.
void keep_records(const Config& config, const RailMap& map, const Marks& marks, std::int64_t now);

/// The metrics of the map with its marks and silences, and of the jobs that ended in the last day,
/// as far as those can be read.
std::string site_metrics(const Config& config, const RailMap& map, const Marks& marks,
                         std::int64_t now);

}  // namespace railyard
