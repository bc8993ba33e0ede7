// Reads Slurm's own configuration files: slurm.conf, topology.conf and plugstack.conf.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace railyard {

/// One logical line, without its comment and with continuations joined.
struct SlurmConfLine {
  std::string file;
  std::size_t number = 0;
  std::string text;

  /// The value of `key` among the line's Key=Value pairs, whatever the key's case.
  std::optional<std::string> value(std::string_view key) const;
  /// "file:number"
  std::string place() const;
};

/// The lines of a file, with those of its includes in their place.
struct SlurmConf {
  std::string path;
  std::vector<SlurmConfLine> lines;

  /// The last line that sets `key`, which is the one that Slurm obeys, or null.
  const SlurmConfLine* find(std::string_view key) const;
  /// Empty when the key is not set.
  std::string value(std::string_view key) const;
  /// A path as Slurm takes it: a relative one starts at this file's folder.
  std::string resolve(const std::string& name) const;
};

/// Throws InputError that names the file and line of an include that cannot be followed.
SlurmConf read_slurm_conf(const std::string& path);

/// The names that slurm.conf's NodeName lines define.
std::vector<std::string> configured_nodes(const SlurmConf& conf);

/// The nodes of each leaf in a topology.conf, or of each block.
std::vector<std::vector<std::string>> topology_leaves(const SlurmConf& conf);

}  // namespace railyard
