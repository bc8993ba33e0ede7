// What `railyard setup` and `railyard doctor` share: a site's Slurm files, and the lines that they
// still need.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "daemon/common/command.h"
#include "topo/config/config.h"
#include "topo/slurm/slurm_conf.h"

namespace railyard {

struct SiteFiles {
  SlurmConf slurm;
  /// It has a path but no lines where the file does not exist. So has `topology`.
  SlurmConf plugstack;
  SlurmConf topology;
  /// Slurm 25.05 and later obey this file and ignore TopologyPlugin.
  bool has_topology_yaml = false;
  std::vector<std::string> nodes;
  /// The folders of PluginDir, or Slurm's default where slurm.conf has none.
  std::vector<std::string> plugin_dirs;
  /// This installation's lib/railyard, which holds slurm/ and spank_railyard.so.
  std::string library_dir;

  std::string controller_plugin_dir() const { return library_dir + "/slurm"; }
  bool is_controller_plugin_dir(const std::string& folder) const;
  std::string railyard_conf() const { return config_path_beside(slurm.path); }
};

struct SiteOptions {
  std::string slurm_conf = default_slurm_conf();
  void add_to(Command& command);
};

/// It also points Slurm's commands at that cluster. Throws InputError when slurm.conf, or a file
/// that it includes, cannot be read.
SiteFiles read_site_files(const SiteOptions& options);

struct Edit {
  std::string file;
  /// The line that `text` replaces. Empty when `text` is added.
  std::optional<SlurmConfLine> replaces;
  /// As it is to be typed.
  std::string text;
  /// Empty where an earlier edit gives it.
  std::string reason;
};

/// For slurm.conf and plugstack.conf, with at most one edit of a line. Empty once the site is set
/// up. With them Slurm still starts, and takes every job that it took before.
std::vector<Edit> needed_edits(const SiteFiles& site);

/// Such as "tree" or "block", and "flat" for none.
std::string topology_type(const SiteFiles& site);

/// Whether Slurm is, or after needed_edits will be, scheduling on topology/tree from topology.conf.
bool uses_tree(const SiteFiles& site);

/// Where uses_tree(), the command that writes the map as topology.conf, with all of Slurm's nodes
/// in it. Nodes that one job may span now stay under one switch.
std::string topology_command(const SiteFiles& site, const std::string& map_path);

}  // namespace railyard
