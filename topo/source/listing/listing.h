// Slurm's topology files and tables of links, for sites that cannot scan. docs/discovery.md has
// the forms. Each reader takes text as read_text_file gives it, and throws InputError that names
// `origin` and the place if it is foreign, cut short, contradicts itself or lists no host.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "topo/model/cabling.h"

namespace railyard {

/// topology.conf, topology.yaml, or what `scontrol show topology` prints. Includes are found beside
/// `origin`.
Listing parse_topology(std::string_view text, const std::string& origin);

/// A table with headings for host, HCA, switch and port, or UFM's links as JSON.
Listing parse_links(std::string_view text, const std::string& origin);

/// Which of the two readers a text is for, if any. It may still be refused.
bool looks_like_topology(std::string_view text);
bool looks_like_links(std::string_view text);

/// Either form.
Listing parse_listing(std::string_view text, const std::string& origin);

/// Which nodes one of Slurm's topologies lets a job span.
struct TopologySpan {
  std::string name;
  /// It is flat or has blocks, so any nodes may share a job.
  bool joins_all = false;
  /// Otherwise, the nodes of each of its trees. A ring or a torus has none.
  std::vector<std::vector<std::string>> trees;
};

/// One for each topology of a topology.yaml, with the cluster's default first.
std::vector<TopologySpan> load_yaml_spans(const std::string& path);

struct TopologyLeaf {
  std::vector<std::string> nodes;
  /// Numbered from 0. The leaves of a pod are together.
  std::uint32_t pod = 0;
};

/// The leaves or blocks of a topology file, as a map of it would have them. No node stands twice.
std::vector<TopologyLeaf> load_topology_leaves(const std::string& path);

}  // namespace railyard
