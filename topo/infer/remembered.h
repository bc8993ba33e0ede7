// What the previous map adds to a scan, so that an outage does not look like a new design.
#pragma once

#include <span>

#include "topo/infer/hosts.h"

namespace railyard::inference {

/// Gives each host back its ports that have left the fabric and have not been replaced.
void remember_lost_ports(std::span<Host> hosts, std::span<const HostPort> unnamed,
                         const Wiring& wiring, const RailMap& previous);

/// For each position of the hosts of that width, the one that most of its ports had before. Where
/// that does not give every rail a number of its own, each keeps the one that it has.
std::vector<std::uint32_t> rail_numbers_as_before(std::span<const Host> hosts, std::uint32_t rails);

}  // namespace railyard::inference
