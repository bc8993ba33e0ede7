// Tells compute ports and nodes from storage and management.
#pragma once

#include <cstdint>
#include <vector>

#include "topo/infer/hosts.h"

namespace railyard::inference {

/// Removes the ports that do not carry traffic between GPUs, and the hosts left with none.
void keep_compute_ports(std::vector<Host>& hosts, const Wiring& wiring,
                        const InferSettings& settings, std::vector<Finding>& findings);

/// Sets each host's width, and returns that of the nodes that make up most of the fabric.
std::uint32_t measure_widths(std::vector<Host>& hosts, const Wiring& wiring);

/// Removes the hosts that nothing shows to be nodes, and marks the nodes that are above the leaves.
void keep_compute_nodes(std::vector<Host>& hosts, const Wiring& wiring, std::uint32_t usual_width);

/// The parts of keep_compute_ports that find dead_end_subnet and extra_port.
void drop_dead_ends(std::vector<Host>& hosts, const Wiring& wiring, std::vector<Finding>& findings);
void drop_extra_ports(std::vector<Host>& hosts, const Wiring& wiring,
                      std::vector<Finding>& findings);

/// The part of keep_compute_ports that goes by the inventories.
void drop_far_from_gpus(std::vector<Host>& hosts, const Wiring& wiring,
                        const InferSettings& settings);

/// Also removes the hosts that are left with no port.
template <typename Predicate>
void drop_ports(std::vector<Host>& hosts, const Predicate& unwanted) {
  for (Host& host : hosts) std::erase_if(host.ports, unwanted);
  std::erase_if(hosts, [](const Host& host) { return host.ports.empty(); });
}

/// The leaves of each host.
std::vector<IdSet> leaf_sets(const std::vector<Host>& hosts);

/// The settings allow this port to be a compute port.
bool may_compute(const std::string& hca, std::uint16_t port, const InferSettings& settings);

}  // namespace railyard::inference
