// Made-up inventories, so that a fabric known only from a dump can run as a cluster.
#pragma once

#include <cstdint>
#include <vector>

#include "topo/model/inventory.h"
#include "topo/model/rail_map.h"

namespace railyard {

/// A node of two sockets with `gpus` GPUs. The first `rails` of `hcas` serve them in order: GPU g
/// is nearest to HCA g * rails / gpus. Any others are far from every GPU. Fills in the bus ids.
Inventory stand_in_inventory(std::string node, std::vector<Hca> hcas, std::uint32_t rails,
                             std::uint32_t gpus);

/// One for each node of `map`, with its real port GUIDs. An HCA whose description is not a device
/// name is called mlx5_N.
std::vector<Inventory> stand_in_inventories(const RailMap& map, std::uint32_t gpus);

}  // namespace railyard
