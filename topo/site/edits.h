// The lines that a site's files still need for Railyard to run.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "topo/site/site_files.h"

namespace railyard {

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

}  // namespace railyard
