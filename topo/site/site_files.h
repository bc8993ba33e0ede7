// What a site's Slurm configuration says, as far as Railyard is concerned.
#pragma once

#include <string>
#include <vector>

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
  /// railyard.conf, read only to find its lines.
  SlurmConf railyard;
  bool has_railyard_conf = false;
  /// This installation's lib/railyard, which holds slurm/ and spank_railyard.so.
  std::string library_dir;

  std::string controller_plugin_dir() const { return library_dir + "/slurm"; }
  std::string spank_plugin() const { return library_dir + "/spank_railyard.so"; }
};

/// Throws InputError when slurm.conf, or a file that it includes, cannot be read.
SiteFiles read_site_files(const std::string& slurm_conf);

/// PluginDir starts with controller_plugin_dir().
bool has_our_plugin_dir(const SiteFiles& site);

/// Whether two paths name one file, or are spelled alike.
bool same_path(const std::string& a, const std::string& b);

}  // namespace railyard
