// A map in other programs' formats. Text from the fabric is escaped or replaced as each needs.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "topo/model/rail_map.h"

namespace railyard {

// Prometheus's text format.

/// Appends the header of one metric to `text`, and then its samples. A name that ends in _total is
/// a counter, and any other a gauge.
class Metric {
 public:
  Metric(std::string& text, std::string name, std::string_view help);
  void set(double value) { set("", value); }
  /// `labels` is such as a="1",b="2".
  void set(std::string_view labels, double value);

 private:
  std::string& text_;
  std::string name_;
};

/// Untrusted text as the value of a label, quotes included.
std::string prometheus_label(std::string_view text);

/// A Graphviz graph of the groups and the switches.
std::string to_dot(const RailMap& map);

/// Gauges in Prometheus's text format, all named railyard_*. More families may be appended.
std::string to_prometheus(const RailMap& map);

// Slurm's topology files. In each form, `slurm_nodes` may give all the nodes of slurm.conf. The
// file then holds exactly those, in that spelling, with the ones that the map lacks in a group
// "unmapped".

/// topology.conf for topology/tree: a leaf switch for each group, under the group's name, then a
/// switch for each pod and one for each island that has several pods. With `one_root`, one
/// more switch joins the islands, so that Slurm lets a job span them.
std::string to_tree_conf(const RailMap& map, std::span<const std::string> slurm_nodes = {},
                         bool one_root = false);

/// topology.conf for topology/block: a block for each NVLink domain, and for each group's other
/// nodes. Those that are too few for the base size are in no block, and a comment names them.
std::string to_block_conf(const RailMap& map, std::span<const std::string> slurm_nodes = {});

/// topology.yaml, for Slurm 25.05 and later: the tree as the default, and all the blocks.
std::string to_topology_yaml(const RailMap& map, std::span<const std::string> slurm_nodes = {});

}  // namespace railyard
