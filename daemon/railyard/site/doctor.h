// `railyard doctor`: what it observes, and what it concludes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "daemon/railyard/site/setup.h"
#include "topo/model/rail_map.h"
#include "topo/slurm/prolog.h"
#include "topo/store/marks.h"
#include "topo/store/status.h"

namespace railyard {

// What `railyard doctor` observes, kept apart from what it concludes.

/// A value, or why it could not be had. With neither, there is no such thing.
template <typename Value>
struct Observed {
  std::optional<Value> value;
  std::string problem;
};

struct RunningSlurm {
  std::string version;
  std::string plugin_dir;
  std::string topology_plugin;
  std::int64_t boot_time = 0;
  std::vector<std::string> nodes;
  std::vector<std::string> gpu_nodes;
  bool shows_rail_rows = false;
  /// sbatch on this host knows --rails.
  bool offers_rails_option = false;
  /// The setting that turns backfill off; empty where it runs.
  std::string no_backfill;
};

/// A file in LldpDir.
struct SavedTable {
  std::string path;
  std::int64_t saved_at = 0;
  /// Why it cannot be used, or empty.
  std::string problem;
};

struct Evidence {
  std::int64_t now = 0;
  SiteFiles site;
  Observed<Config> config;
  Observed<RailMap> map;
  Observed<std::int64_t> map_written_at;
  Observed<DaemonStatus> daemon;
  Observed<RunningSlurm> slurm;
  /// It has a problem where this host or user cannot see the controller's files.
  Observed<ControllerStatus> controller;
  std::string state_save_location;
  /// See describe_crash.
  std::string crash;
  Observed<PrologDoubts> prologs;
  /// It has a problem where railyardd would refuse a file or a folder.
  Observed<bool> trusted;
  Observed<Marks> marks;
  Observed<std::vector<SavedTable>> lldp_tables;
};

/// Reads files and asks Slurm; changes nothing.
Evidence gather_evidence(SiteFiles site);

// The conclusions of `railyard doctor`. Pure.

enum class Outcome : std::uint8_t {
  Ok,
  /// Railyard works, but less well than it could.
  Warning,
  Failed,
  /// It cannot be told from here, or before another failure is mended.
  Unknown,
};

struct Diagnosis {
  /// A stable name.
  std::string check;
  Outcome outcome = Outcome::Ok;
  std::string message;
  std::string fix;
};

/// The same checks in the same order, whatever the evidence.
std::vector<Diagnosis> diagnose(const Evidence& evidence);

}  // namespace railyard
