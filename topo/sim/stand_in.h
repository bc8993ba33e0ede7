// Made-up inventories, so that a fabric known only from a dump can run as a cluster.
#pragma once

#include <cstdint>
#include <vector>

#include "topo/model/inventory.h"
#include "topo/model/rail_map.h"

namespace railyard {

/// A node of two sockets with `gpus` GPUs on PCIe 5. The first `rails` of `hcas` serve them in
/// order: GPU g is nearest to HCA g * rails / gpus. Any others are far from every GPU. Fills in the
/// bus ids.
Inventory stand_in_inventory(std::string node, std::vector<Hca> hcas, std::uint32_t rails,
                             std::uint32_t gpus);

/// What the node at that position reports, where each `domain_size` nodes are a rack. With a size
/// of 0 there are no racks.
NvlinkReport stand_in_nvlink(std::size_t position, std::uint32_t domain_size);

/// One for each node of `map`, with its real port GUIDs. An HCA whose description is not a device
/// name is called mlx5_N.
std::vector<Inventory> stand_in_inventories(const RailMap& map, std::uint32_t gpus,
                                            std::uint32_t domain_size = 0);

/// Writes into folder/NODE the files from which `railyard inventory` and the SPANK plugin read each
/// node. They are those of a VM: HCAs in sysfs, the PCIe tree in an NCCL topology file, and for a
/// node in an NVLink domain the saved output of nvidia-smi. Returns the lines for railyard.conf.
std::string write_stand_ins(const std::string& folder, const std::vector<Inventory>& inventories);

}  // namespace railyard
