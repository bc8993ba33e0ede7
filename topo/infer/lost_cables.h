// Where the uplinks that a switch lacks should lead, by the pattern in which its peers are cabled.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "topo/infer/wiring.h"

namespace railyard::inference {

/// `idle` are the ports of switch `own` that should have an uplink, if they are known, and
/// `lacking` counts its missing cables to each switch above. A port and a switch are paired only
/// where the fabric shows that they belong together; the others get entries of their own.
std::vector<LostCable> pair_lost_cables(const Wiring& wiring, std::uint32_t own,
                                        std::span<const std::uint32_t> peers,
                                        std::span<const std::uint16_t> idle,
                                        std::map<std::uint32_t, std::size_t> lacking);

/// The end of a sentence about them, such as " on port 4 to spine-1, on port 7 to spine-2".
/// `port_words` says what each of their ports is called.
std::string lost_cables_text(std::span<const LostCable> cables,
                             const std::map<std::uint16_t, std::string>& port_words);

}  // namespace railyard::inference
