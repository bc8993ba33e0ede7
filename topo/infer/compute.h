// Tells compute ports and nodes from storage and management.
#pragma once

#include <cstdint>
#include <vector>

#include "topo/infer/hosts.h"

namespace railyard::inference {

/// Removes the ports that do not carry traffic between GPUs, and the hosts left with none.
void keep_compute_ports(std::vector<Host>& hosts, const Wiring& wiring,
                        const InferSettings& settings);

/// Removes the hosts that are not like the compute nodes, and returns the number of rails.
/// `listed` says that Slurm has named every host.
std::uint32_t keep_compute_nodes(std::vector<Host>& hosts, const Wiring& wiring, bool listed);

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
