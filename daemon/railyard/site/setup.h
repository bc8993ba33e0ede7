// What a site's Slurm files say, and the lines that they still need.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "topo/slurm/slurm_conf.h"

namespace railyard {

// What a site's Slurm configuration says, as far as Railyard is concerned.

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

// The lines that a site's files still need for Railyard to run.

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

/// The edit of railyard.conf that keeps an installation from starting in any mode but shadow.
std::optional<Edit> shadow_mode_edit(const SiteFiles& site);

/// Such as "linear" or "cons_tres". Empty where slurm.conf names none and Slurm's default cannot be
/// told.
std::string select_type(const SiteFiles& site);

/// Such as "tree" or "block", and "flat" for none.
std::string topology_type(const SiteFiles& site);

/// Whether Slurm is, or after needed_edits will be, scheduling on topology/tree from topology.conf.
bool uses_tree(const SiteFiles& site);

/// Where uses_tree(), the command that writes the map as topology.conf, with all of Slurm's nodes
/// in it. Nodes that one job may span now stay under one switch.
std::string topology_command(const SiteFiles& site, const std::string& map_path);

/// The steps that remain before Railyard runs at this site, for an admin to read. Throws
/// InputError for a bad railyard.conf, and for a SelectType that has no safe way to cons_tres.
std::string setup_instructions(const SiteFiles& site);

}  // namespace railyard
