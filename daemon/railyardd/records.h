// What railyardd keeps in StateDir: the map, its memory, its part of the history, the jobs'
// traffic, and the metrics.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "topo/base/file.h"
#include "topo/config/config.h"
#include "topo/history/fault_log.h"
#include "topo/history/traffic_meter.h"
#include "topo/model/rail_map.h"
#include "topo/slurm/site_records.h"
#include "topo/store/daemon_memory.h"
#include "topo/store/marks.h"
#include "topo/store/status.h"

namespace railyard {

/// Keeps StateDir/map.json equal to the last good map.
class Publisher {
 public:
  /// Starts from the map that is there, or from the spare copy if that one is damaged. With no
  /// map.json it starts afresh.
  explicit Publisher(std::string path);

  /// The last map that reached the disk, or null.
  const RailMap* current() const { return current_ ? &*current_ : nullptr; }

  enum class Change : std::uint8_t { None, Health, Structure };

  /// Writes the map and logs how it differs, unless only scanned_at does: each new file makes
  /// slurmctld load it. Throws std::exception and keeps the old map when the write fails.
  Change publish(RailMap map);

  /// Writes the current map again if the file was removed, damaged or replaced.
  void repair();

 private:
  std::string spare_path() const { return path_ + ".spare"; }
  void write(const RailMap& map);

  std::string path_;
  std::optional<RailMap> current_;
  std::optional<FileStamp> written_;
};

/// Such as "16 nodes, 8 rails, 2 groups, 0 findings".
std::string map_summary(const RailMap& map);

/// An empty memory, and a line in the log, if the file is damaged. Counter readings older than
/// ErrorWindow are dropped, since all the errors since then would seem recent.
SweepHistory recall_memory(const Config& config, std::int64_t now);

/// Throws std::system_error.
void store_memory(const Config& config, const SweepHistory& memory);

/// Zero when MKeyFile is not set. Throws InputError, which never quotes the file.
std::uint64_t load_m_key(const Config& config);

/// Brings `marks` up to date, and copies SlurmUser's to StateDir, where every user can read them.
/// Throws std::exception, and `marks` are then the newest that could be read.
void follow_marks(const SiteRecords& site, Marks& marks);

/// What goes on at the site, which tells a part's own faults from an admin's work.
class SiteActivity {
 public:
  /// Empty while Slurm does not answer.
  void follow_nodes(std::span<const SlurmNode> nodes);
  /// Before a scan is recorded: takes the repairs that are new to `memory`, and has it forget their
  /// cables. `map` is the last one, or null.
  void take_repairs(const Config& config, const Marks& marks, const RailMap* map,
                    SweepHistory& memory, std::int64_t now);

  /// Maintenance at a repair that was just taken, and where Slurm has all the nodes in a
  /// maintenance reservation, or is rebooting or powering them.
  Circumstance at(const RailMap& map, const Finding& finding, const FindingReach& reach) const;

 private:
  bool is_repaired(const Finding& place) const;

  std::unordered_map<std::string, Circumstance> nodes_;
  std::vector<Repair> repairs_;
};

/// StateDir's log of faults, read again only when its file has changed.
class StoredFaults {
 public:
  /// Throws InputError.
  const FaultLog& read(const std::string& state_dir);

 private:
  FileStamp stamp_;
  FaultLog log_;
};

/// Notes in StateDir which of the map's findings and marked ports are new and which have cleared.
/// Throws std::exception.
void keep_records(const Config& config, const RailMap& map, const Marks& marks, std::int64_t now,
                  const SiteActivity& activity = {});

/// Measures the jobs' traffic from sweep to sweep.
class TrafficKeeper {
 public:
  /// Takes up the runs and the counts that an earlier daemon left. What cannot be read is logged.
  explicit TrafficKeeper(const std::string& state_dir);

  /// For the sweep's readings.
  MeteredPorts& ports() { return ports_; }

  /// Writes the links' load, asks Slurm for its jobs, and charges the new readings to them. Throws
  /// std::exception, and loses none of what it has charged.
  void settle(const Config& config, const SiteRecords& site, const RailMap& map, const Marks& marks,
              std::int64_t now);

  /// For a daemon that ends, so that the next one can go on from the same readings. Throws
  /// std::exception.
  void hand_over() const;

 private:
  std::string folder_;
  MeteredPorts ports_;
  MeasuredRuns running_;
  /// Those that the log has yet to take.
  std::vector<JobRecord> ended_;
  std::optional<JobLog> log_;
};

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

/// With those of `map`, unless it is null, and of the jobs that ended in the last day, as far as
/// they can be read. Throws std::exception.
void write_metrics(const Config& config, const SiteRecords& site, const RailMap* map,
                   const Marks& marks, const DaemonMetrics& metrics, const DaemonStatus& status);

}  // namespace railyard
