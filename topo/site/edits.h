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
  std::string text;
  std::string reason;
};

/// Empty once the site is set up.
std::vector<Edit> needed_edits(const SiteFiles& site);

/// The command that writes the map as the site's topology file, with all of Slurm's nodes in it.
std::string topology_command(const SiteFiles& site);

/// Whether Slurm is, or after needed_edits will be, scheduling on topology/tree from topology.conf.
bool uses_tree(const SiteFiles& site);

}  // namespace railyard
