// railyard.conf: Key=Value lines in slurm.conf's style.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "topo/base/error.h"
#include "topo/health/cable_history.h"
#include "topo/health/settings.h"
#include "topo/hints/settings.h"
#include "topo/infer/settings.h"
#include "topo/model/rail_map.h"
#include "topo/place/request.h"

namespace railyard {

/// What railyard.conf says about railyardd. docs/daemon.md explains each.
struct DaemonSettings {
  std::int64_t scan_interval_seconds = 60;
  std::int64_t scan_timeout_seconds = 300;
  std::uint32_t scan_packets = 2;
  /// Holds the M_Key, which railyard.conf must not: every user can read that.
  std::string m_key_file;
  std::string names_file;
  /// It prints a topology file or a table of links, in place of a scan. Empty for none.
  std::string fabric_program;
  /// It gets each new finding as JSON. Empty for none.
  std::string finding_program;
  std::int64_t finding_timeout_seconds = 30;
  /// Queries a second. 0 reads no counters.
  std::uint32_t counter_rate = 2000;
  bool collect_inventories = true;
  std::int64_t inventory_interval_seconds = 86400;
  /// Takes the place of that for nodes whose inventories tell the state of their links.
  std::int64_t lldp_interval_seconds = 300;
  /// A folder of switches' saved LLDP tables, or empty.
  std::string lldp_dir;
  /// The railyard program on the nodes.
  std::string inventory_program = "railyard";
  /// The site vouches that its Prolog may run for railyardd's steps, or skips them.
  bool prolog_is_safe = false;
  /// Empty means StateDir/railyard.prom.
  std::string metrics_file;
  HoldBackSettings hold_back;
  FlapSettings flaps;
  ErrorSettings errors;
};

enum class Mode : std::uint8_t { On, Shadow, Off };

/// The settings that a partition or a QOS may have of its own.
struct JobPolicy {
  Mode mode = Mode::On;
  PlaceSettings place;
};

/// A PartitionName or QOS line.
struct PolicyLine {
  bool for_qos = false;
  std::vector<std::string> names;
  /// Words of the form Key=Value, which have been checked.
  std::vector<std::string> settings;
};

struct HistorySettings {
  /// Empty means a folder in Slurm's StateSaveLocation.
  std::string folder;
  /// 0 keeps no jobs.
  std::uint32_t megabytes = 256;
};

struct Config {
  std::string state_dir = "/var/lib/railyard";
  Mode mode = Mode::On;
  /// Unless it is unknown, it overrides what the map says.
  Routing routing = Routing::Unknown;
  InferSettings infer;
  DaemonSettings daemon;
  PlaceSettings place;
  HintSettings hints;
  ProbeSettings probe;
  HistorySettings history;
  std::vector<PolicyLine> policy_lines;
  /// Values that can never match anything, each with its file and line. They are for an admin to
  /// correct, but everything else in the file holds.
  std::vector<std::string> errors;

  /// A QOS's keys override a partition's, and those the site's. Either name may be empty.
  JobPolicy policy_for(std::string_view partition, std::string_view qos) const;
  /// Mode is off, and no line turns it on.
  bool off_for_all() const;
  std::string map_path() const { return state_dir + "/map.json"; }
  /// Holds NODE.json for each node.
  std::string inventory_dir() const { return state_dir + "/inventory"; }
};

/// $SLURM_CONF, or else /etc/slurm/slurm.conf.
std::string default_slurm_conf();

/// The railyard.conf beside that slurm.conf. Where that is in the cache of a configless node, which
/// holds only Slurm's own files, it is /etc/slurm/railyard.conf.
std::string config_path_beside(const std::string& slurm_conf);

/// Throws InputError that names `origin`, the line and the bad key or value.
Config parse_config(std::string_view text, const std::string& origin);

/// The defaults when there is no such file.
Config load_config(const std::string& path);

/// The one beside the default slurm.conf.
Config load_site_config();

// The parts of railyard.conf's syntax that command lines share.

/// Gives what `read` does. An InputError from it gets `subject`, such as an option, in front.
auto with_subject(std::string_view subject, const auto& read) try {
  return read();
} catch (const InputError& error) {
  throw InputError(std::string(subject) + ": " + error.what());
}

struct ConfigKey {
  /// Matched without regard to case.
  std::string_view name;
  /// Throws InputError that says what was expected; the reader adds the file, line and key.
  std::function<void(std::string_view value)> set;
  /// Otherwise a second line with this key is an error.
  bool repeatable = false;
};

std::vector<ConfigKey> config_keys(PlaceSettings& settings);

/// By Mode.
inline constexpr std::array<std::string_view, 3> kModeWords{"on", "shadow", "off"};

inline constexpr std::string_view kTimeUnits = "smhdw";

/// Takes seconds, or a number followed by one of kTimeUnits. Throws InputError.
std::int64_t parse_seconds(std::string_view value);

/// Takes adaptive or static. Throws InputError.
Routing parse_routing(std::string_view value);

/// The position of `value` in `words`, whatever its case. Throws InputError that lists them.
std::size_t match_word(std::string_view value, const std::vector<std::string_view>& words);

/// The value of --rails-signal, as the SPANK plugin, the controller and railyardd read it.
struct JobSignal {
  int number = 0;
  /// For the batch shell alone. Otherwise it is for the job's steps.
  bool to_batch_shell = false;
  auto operator<=>(const JobSignal&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// [B:]SIGNAL as Slurm's --signal takes it, in any case: a number, or a name with or without SIG.
std::optional<JobSignal> parse_job_signal(std::string_view text);

/// Such as B:USR1, or 34 for a signal that has no name.
std::string to_string(const JobSignal& signal);

}  // namespace railyard
