// Unknown is not down: a subnet that a scan cannot see is taken to be as it was.
#pragma once

#include <unordered_set>

#include "topo/infer/infer.h"

namespace railyard {

/// The switches of `previous` about which `scanned` says nothing: those of each subnet of which it
/// has no switch, or only one leaf with no uplink.
std::unordered_set<Guid> unseen_switches(const RailMap& previous, const Cabling& scanned);

namespace inference {

/// `scanned`, with the unseen switches and their working cables as the previous map has them.
Cabling with_unseen(const Cabling& scanned, const InferInput& input,
                    const std::unordered_set<Guid>& unseen);

/// For a map inferred from with_unseen: marks the stale ports, restores what the previous map said
/// of the unseen switches, and adds a missing_subnet finding for each subnet.
void mark_unseen(RailMap& map, const InferInput& input, const std::unordered_set<Guid>& unseen);

}  // namespace inference
}  // namespace railyard
