// What the previous map adds to a scan. An outage must not look like a new design, and a subnet
// that the scan cannot see is taken to be as it was.
#pragma once

#include <unordered_set>

#include "topo/infer/survey.h"

namespace railyard {

/// The switches of `previous` about which `scanned` says nothing: those of each subnet of which it
/// has no switch, or only one leaf with no uplink.
std::unordered_set<Guid> unseen_switches(const RailMap& previous, const Cabling& scanned);

namespace inference {

/// Gives each host back its ports that have left the fabric and have not been replaced.
void remember_lost_ports(std::span<Host> hosts, std::span<const HostPort> unnamed,
                         const Wiring& wiring, const RailMap& previous);

/// For each position of the hosts of that width, the one that most of its ports had before. Where
/// that does not give every rail a number of its own, each keeps the one that it has.
std::vector<std::uint32_t> rail_numbers_as_before(std::span<const Host> hosts, std::uint32_t rails);

/// `scanned`, with the unseen switches and their working cables as the previous map has them.
Cabling with_unseen(const Cabling& scanned, const InferInput& input,
                    const std::unordered_set<Guid>& unseen);

/// For a map inferred from with_unseen: marks the stale ports, restores what the previous map said
/// of the unseen switches, and adds a missing_subnet finding for each subnet.
void mark_unseen(RailMap& map, const InferInput& input, const std::unordered_set<Guid>& unseen);

}  // namespace inference
}  // namespace railyard
