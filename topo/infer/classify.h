// Tells compute ports and nodes from storage and management. classify.cpp has the table of rules
// for ports, and classify_hosts.cpp those for hosts.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "topo/infer/findings.h"
#include "topo/infer/survey.h"

namespace railyard::inference {

/// Rejects the ports that do not carry traffic between GPUs, each with its reason, and sets
/// Host::ethernet. Removes the hosts that are left with no port, and the cables of other Ethernet
/// networks. Throws InputError if no port is left, or if two compute switches have one name.
void classify_ports(Survey& survey, const InferInput& input, Findings& findings);

/// Removes the hosts that nothing shows to be nodes, and gives the others their reason. Their
/// widths must be known.
void classify_hosts(Survey& survey, std::uint32_t usual_width);

/// For each of the input's inventories, whether the node's Ethernet ports may be compute ports. An
/// outage does not change that. Nodes without GPUs follow those with.
std::vector<bool> may_compute_on_ethernet(const InferInput& input);

/// The settings allow this port to be a compute port.
bool may_compute(const std::string& hca, std::uint16_t port, const InferSettings& settings);

/// Removes those hosts, and adds their names to `names`.
template <typename Predicate>
void remove_hosts(std::vector<Host>& hosts, std::vector<std::string>& names,
                  const Predicate& unwanted) {
  std::erase_if(hosts, [&](const Host& host) {
    if (!unwanted(host)) return false;
    names.push_back(host.name);
    return true;
  });
}

/// Adds them to Survey::left_out, if there are any.
void note_left_out(Survey& survey, const char* reason, std::vector<std::string> names);

/// The leaves of each host.
std::vector<IdSet> leaf_sets(const std::vector<Host>& hosts);

}  // namespace railyard::inference
