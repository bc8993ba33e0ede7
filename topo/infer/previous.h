// What the previous map adds to a scan. An outage must not look like a new design, and a subnet
// that the scan cannot see is taken to be as it was.
//
// scan_ethernet keeps the cables of silent LLDP neighbors itself. Their carriers and counters are
// still read, so they must be in the Cabling when its health is judged, which is before inference.
#pragma once

#include <unordered_set>

#include "topo/infer/survey.h"

namespace railyard {

/// The switches of `previous` about which `scanned` says nothing: those of each subnet of which it
/// has no switch, or only one leaf with no uplink.
std::unordered_set<Guid> unseen_switches(const RailMap& previous, const Cabling& scanned);

namespace inference {

/// Adds the switches that the scan lacks: the unseen ones as remembered, and the others as gone.
void recall_switches(const Cabling& scanned, const RailMap& previous,
                     std::vector<WiredSwitch>& switches);

/// Gives the remembered switches the working cables that the previous map has for them.
void recall_cables(const InferInput& input, Wiring& wiring);

/// Gives each host back its ports that the scan lacks and that have not been replaced. They are
/// Remembered where their leaves remember their cables, and otherwise Down.
void recall_ports(std::span<Host> hosts, std::span<const HostPort> unnamed, const Wiring& wiring,
                  const RailMap& previous);

/// Switches above the leaves that the previous map has and the fabric lacks, unless new ones have
/// taken their place. They stay in the map, with no trunks.
std::vector<Switch> lost_switches(const Survey& survey);

/// The port of the scanning host with that GUID, if it reached no subnet; or else null.
const IdlePort* idle_port(const InferInput& input, Guid guid);

/// Adds a missing_subnet finding for each stale subnet. The map does not keep the ports and rates
/// of trunks, so what follows from those is copied from the previous one.
void describe_stale_subnets(const Survey& survey, RailMap& map);

}  // namespace inference
}  // namespace railyard
