// Which rails serve each GPU of a mapped node, and how that compares with the node's peers.
#pragma once

#include "topo/infer/hosts.h"

namespace railyard::inference {

/// For each GPU of a host with an inventory, the position of its nearest port, or kNone.
std::vector<std::uint32_t> gpu_positions(const Host& host, const InferSettings& settings);

/// Sets gpu_ports and extra_gpus of each node, and adds the findings of the inventories. `hosts`
/// gives the host of each of the map's nodes, whose ports are in the same order.
void pair_nodes(std::span<const Host* const> hosts, const InferSettings& settings, RailMap& map);

}  // namespace railyard::inference
