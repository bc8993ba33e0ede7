// A map in other programs' formats. Text from the fabric is escaped or replaced as each needs.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "topo/model/rail_map.h"

namespace railyard {

/// topology.conf for topology/tree: a leaf switch for each group, under the group's name, then a
/// switch for each pod and one for each island that has several pods.
std::string to_tree_conf(const RailMap& map);

/// topology.conf for topology/block: a block for each group.
std::string to_block_conf(const RailMap& map);

/// topology.yaml, for Slurm 25.05 and later: the tree as the default, and the blocks.
std::string to_topology_yaml(const RailMap& map);

/// A Graphviz graph of the groups and the switches.
std::string to_dot(const RailMap& map);

/// Gauges in Prometheus's text format, all named railyard_*. More families may be appended.
std::string to_prometheus(const RailMap& map);

}  // namespace railyard
