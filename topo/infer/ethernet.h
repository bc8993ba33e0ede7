// The steps of inference that only Ethernet needs. On InfiniBand they change nothing.
#pragma once

#include <vector>

#include "topo/infer/survey.h"

namespace railyard::inference {

/// A host with ports on both link layers keeps those that it computes on. Sets Host::ethernet.
void keep_one_link_layer(std::vector<Host>& hosts, const Wiring& wiring,
                         const InferSettings& settings);

/// Sets Host::planes: the cables of one bond or card are the planes of one rail.
void find_planes(std::vector<Host>& hosts, const Wiring& wiring);

/// After measure_widths, makes room for the rails whose neighbors are silent, and gives the hosts
/// that lack cables the planes of their peers.
void settle_ethernet_widths(std::vector<Host>& hosts, const InferSettings& settings);

/// Puts the ports of each bond or card together, and otherwise keeps their order.
void gather_planes(Host& host);

/// Some GPU is nearer to this HCA than to those whose cables are known, or its bond has such a one.
bool is_missed_by_a_gpu(const Host& host, const Hca& hca);

/// The commonest rate of the hosts' Ethernet links, or 0. It stands in for those that are unknown.
double usual_ethernet_gbps(const Survey& survey);

/// Corrects what the `leaves` of an Ethernet fabric seem to say of it.
void describe_ethernet(const Survey& survey, const IdSet& leaves, Fabric& fabric);

}  // namespace railyard::inference
