// Reads Slurm's own configuration files: slurm.conf, topology.conf and plugstack.conf.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "topo/base/hostlist.h"

namespace railyard {

/// One logical line, without its comment and with continuations joined.
struct SlurmConfLine {
  std::string file;
  std::size_t number = 0;
  std::string text;
  /// How many further lines of the file it takes up.
  std::size_t continuations = 0;

  /// The value of `key` among the line's Key=Value pairs, whatever the key's case.
  std::optional<std::string> value(std::string_view key) const;
  /// `text` with that value replaced, or with the pair added.
  std::string with_value(std::string_view key, std::string_view value) const;
  /// "file:number"
  std::string place() const;
};

/// The lines of a file, with those of its includes in their place.
struct SlurmConf {
  std::string path;
  std::vector<SlurmConfLine> lines;

  /// The last line that sets `key`, which is the one that Slurm obeys, or null. The keys of a
  /// node or a partition do not count.
  const SlurmConfLine* find(std::string_view key) const;
  /// `otherwise` when the key is not set.
  std::string value(std::string_view key, std::string_view otherwise = "") const;
  /// A path as Slurm takes it: a relative one starts at this file's folder.
  std::string resolve(const std::string& name) const;
  /// The file of that name, such as gres.conf, as read_if_present gives it.
  SlurmConf read_beside(const std::string& name) const;

  // Of slurm.conf.
  SlurmConf plugstack() const { return read_beside(value("PlugStackConfig", "plugstack.conf")); }
  std::string state_save_location() const { return value("StateSaveLocation", "/var/spool"); }
};

/// Throws InputError that names the file and line of an include that cannot be followed.
SlurmConf read_slurm_conf(const std::string& path);

/// The same, but with no lines where there is no such file.
SlurmConf read_if_present(const std::string& path);

/// The same for the file's text, as read_typed_file gives it.
SlurmConf parse_slurm_conf(std::string_view text, const std::string& path);

/// A line that defines nodes or a partition, with the DEFAULT lines above it.
struct SlurmRecord {
  const SlurmConfLine* line = nullptr;
  std::vector<const SlurmConfLine*> defaults;

  /// Empty when the key is not set.
  std::string value(std::string_view key) const;
};

/// `kind` is "NodeName" or "PartitionName". The records point into `conf`.
std::vector<SlurmRecord> slurm_records(const SlurmConf& conf, std::string_view kind);

/// A line's text as a file must hold it.
std::string as_slurm_conf_text(std::string_view text);

/// As Slurm expands a pattern in a path.
std::vector<std::string> files_matching(const std::string& pattern);

/// Throws InputError that names the line. A caller that keeps the names of many lines gives a
/// budget.
std::vector<std::string> hosts_on_line(const SlurmConfLine& line, const std::string& hostlist,
                                       NameBudget* budget = nullptr);

/// The names that slurm.conf's NodeName lines define.
std::vector<std::string> configured_nodes(const SlurmConf& conf);

/// The nodes of each set of switches that are joined.
std::vector<std::vector<std::string>> topology_trees(const SlurmConf& conf);

// Counts of GPUs, as a job's options and scontrol give them.

/// The sum of a list such as "8" or "a100:4,h100:2".
std::uint64_t counted_gpus(std::string_view list);

/// The GPUs of a list such as "gres:gpu:a100:4,gres/nic:1,gpu".
std::uint64_t gpus_among_gres(std::string_view list);

}  // namespace railyard
