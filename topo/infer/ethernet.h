// LLDP is heard on every network of a switch. The management network reaches all switches, and
// would pass for a spine.
#pragma once

#include <vector>

#include "topo/infer/survey.h"

namespace railyard::inference {

/// For each switch, whether it is an Ethernet switch that mostly serves rejected ports, or that is
/// named for management and serves no host with several cables.
std::vector<bool> management_switches(const std::vector<Host>& hosts, const Wiring& wiring);

/// For each switch, whether IgnoreSwitches lists it.
std::vector<bool> ignored_switches(const Wiring& wiring, const InferSettings& settings);

/// Removes those switches from the wiring, and the cables that carry no traffic between leaves:
/// those of rejected ports, of the switches' own management ports, and between a pair of leaves.
void remove_other_networks(Survey& survey, const InferSettings& settings);

/// Throws InputError if two switches have this one's name.
void refuse_name_clash(const WiredSwitch& one);

/// The host's inventory has an RDMA device for the port.
bool has_rdma_device(const Host& host, const HostPort& port);

}  // namespace railyard::inference
