// How hints meet a job's environment: a user's value wins, and one of ours never outlives its node.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "topo/hints/settings.h"

namespace railyard {

/// Lists the variables that Railyard set, each with a hash of its value. Slurm hands a batch host's
/// environment to the other nodes, where nothing else tells our values from the user's.
inline constexpr std::string_view kMarkerVariable = "SLURM_RAILYARD_SET";

/// A view of NAME=value strings, which must outlive it. All of it is untrusted.
class Environment {
 public:
  /// `entries` ends with a null pointer, like environ.
  explicit Environment(const char* const* entries);

  std::optional<std::string_view> get(std::string_view name) const;
  /// Empty too for a variable that is not set.
  std::string_view text(std::string_view name) const { return get(name).value_or(""); }
  std::vector<std::string> names_starting_with(std::string_view prefix) const;
  void erase(std::string_view name) { values_.erase(name); }

 private:
  std::map<std::string_view, std::string_view> values_;
};

struct EnvironmentChanges {
  /// With the marker last.
  std::vector<Variable> set;
  /// Values that Railyard set elsewhere, and that do not hold here.
  std::vector<std::string> unset;
  /// Hints that give way to the user's own value.
  std::vector<std::string> kept;
};

/// With no hints, the changes that take Railyard's values out again. CUDA_DEVICE_ORDER and
/// NCCL_CROSS_NIC are never changed or removed once they are set.
EnvironmentChanges merge_hints(const Environment& environment, const std::vector<Variable>& hints);

/// For the text of an --export option that repeats Railyard's values, a marker by which the nodes
/// know them again, although Slurm cuts each at its first comma. Empty if it repeats none.
std::string marker_for_exports(const Environment& environment, std::string_view exports);

/// The encoded plan of this job, if the controller gave it one.
std::optional<std::string_view> find_plan(const Environment& environment, std::uint32_t job_id);

/// Whether a shell takes `name` as the name of a variable.
bool is_variable_name(std::string_view name);

// The settings that NCCL and UCX will find, in a task's environment and in their own files.
//
// The environment names some of these files, so read them only with the privileges of its owner.
// They are taken byte for byte, as the libraries take them, and one that cannot be read is empty.

struct LibrarySetting {
  std::string value;
  /// Empty for a value from the environment.
  std::string file;
  bool operator==(const LibrarySetting&) const = default;
};

/// By the variable's name.
using LibrarySettings = std::map<std::string, LibrarySetting, std::less<>>;

/// Empty if it is not set.
std::string setting_in(const LibrarySettings& settings, std::string_view name);

/// The first value of each NCCL_* variable in the environment, in $NCCL_CONF_FILE or else
/// ~/.nccl.conf, and in /etc/nccl.conf. A stand-in node may have an etc/ of its own under `root`.
LibrarySettings read_nccl_settings(const Environment& environment, const std::string& root = "/");

/// Those, NVSHMEM's and DeepEP's variables, and each UCX_* variable: from the environment, or else
/// its last value in the ucx.conf files of /etc/ucx, $HOME, $UCX_CONFIG_DIR and the working folder.
/// Sections for some hardware count too. A value that Railyard itself has set does not count.
LibrarySettings read_chosen_settings(Environment environment, const std::string& root);

/// Whether a value of NCCL_IB_HCA, or of UCX_NET_DEVICES, lets through a port such as "mlx5_0:1".
bool nccl_admits(std::string_view list, std::string_view port);
bool ucx_admits(std::string_view list, std::string_view port);

}  // namespace railyard
