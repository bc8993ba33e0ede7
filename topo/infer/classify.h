// Tells compute ports and nodes from storage and management.
#pragma once

#include <cstdint>
#include <vector>

#include "topo/infer/identify.h"
#include "topo/infer/survey.h"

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

/// A host with ports on both link layers keeps those that it computes on. Sets Host::ethernet.
void keep_one_link_layer(std::vector<Host>& hosts, const Wiring& wiring,
                         const InferSettings& settings);

/// Sets Host::planes: the cables of one bond or card are the planes of one rail.
void find_planes(std::vector<Host>& hosts, const Wiring& wiring);

/// After measure_widths, makes room for the rails whose neighbors are silent, and gives the hosts
/// that lack cables the planes of their peers.
void settle_ethernet_widths(std::vector<Host>& hosts, const InferSettings& settings);

/// Some GPU is nearer to this HCA than to those whose cables are known, or its bond has such a one.
bool is_missed_by_a_gpu(const Host& host, const Hca& hca);

/// The commonest rate of the hosts' Ethernet links, or 0. It stands in for those that are unknown.
double usual_ethernet_gbps(const Survey& survey);

/// Corrects what the `leaves` of an Ethernet fabric seem to say of it.
void describe_ethernet(const Survey& survey, const IdSet& leaves, Fabric& fabric);

}  // namespace railyard::inference
