// One node's inventory, from the machine or from a saved description. GPUs come in bus order.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "topo/source/node/pci_tree.h"

namespace railyard {

/// hwloc XML or an NCCL topology file, told apart by content. Throws InputError that names
/// `origin`.
PciTree parse_topology_xml(std::string_view text, const std::string& origin);

/// What a saved description alone says.
Inventory described_inventory(const PciTree& tree);

/// The machine under `root`, the folder that holds its sys/ and proc/. A vendor's description
/// corrects the places of the devices that it lists, and stands in for the PCIe tree where `root`
/// is a copy with no CPUs in it. Throws InputError.
Inventory read_inventory(const std::string& root, const std::optional<PciTree>& vendor = {});

}  // namespace railyard
