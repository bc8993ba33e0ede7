// A map as Slurm's topology files.
#pragma once

#include <span>
#include <string>

#include "topo/model/rail_map.h"

namespace railyard {

// In each form, `slurm_nodes` may give all the nodes of slurm.conf. The file then holds
// exactly those, in that spelling, with the ones that the map lacks in a group "unmapped".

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
