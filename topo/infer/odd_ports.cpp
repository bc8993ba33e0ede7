// Ports that one node has, and that must not be taken for rails.

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "topo/infer/compute.h"
#include "topo/infer/findings.h"

namespace railyard::inference {
namespace {

/// The subnets in which only this host has adapters.
IdSet own_subnets(const Host& host, const Wiring& wiring,
                  const std::vector<std::size_t>& adapters) {
  IdSet own;
  for (const HostPort& port : host.ports) {
    if (!port.on_fabric() || wiring[port.leaf].open) continue;
    const std::uint32_t subnet = wiring[port.leaf].subnet;
    const auto is_in_it = [&](const HostPort& other) {
      return wiring[other.leaf].subnet == subnet;
    };
    if (std::cmp_equal(std::ranges::count_if(host.ports, is_in_it), adapters[subnet])) {
      own.push_back(subnet);
    }
  }
  return to_id_set(std::move(own));
}

/// Of two nodes with a subnet for each rail, one is left alone in a subnet by the other's cable.
bool may_be_peers_fault(const Host& host, const Host& peer, const Wiring& wiring,
                        std::size_t dead_ends) {
  std::vector<std::uint32_t> subnets;
  subnets.reserve(host.ports.size());
  for (const HostPort& port : host.ports) subnets.push_back(wiring[port.leaf].subnet);
  if (to_id_set(subnets).size() != subnets.size() || 2 * dead_ends > subnets.size()) return false;
  return peer.inventory == nullptr || std::ranges::any_of(peer.inventory->hcas, [](const Hca& hca) {
           return std::ranges::count(hca.ports, PortState::Down, &HcaPort::state) > 0;
         });
}

/// The port that is least like the others of those that share a leaf, or null.
const HostPort* doubled_port(const Host& host) {
  const auto merit = [&](const HostPort& port) {
    return std::pair(gbps(port.rate),
                     std::ranges::count(host.ports, port.leaf_port, &HostPort::leaf_port));
  };
  const HostPort* worst = nullptr;
  for (const HostPort& port : host.ports) {
    if (std::ranges::count(host.ports, port.leaf, &HostPort::leaf) < 2) continue;
    if (worst == nullptr || merit(port) <= merit(*worst)) worst = &port;
  }
  return worst;
}

}  // namespace

void drop_dead_ends(std::vector<Host>& hosts, const Wiring& wiring, Findings& findings) {
  std::vector<std::size_t> adapters(wiring.size());
  for (const WiredSwitch& one : wiring.switches) adapters[one.subnet] += one.adapters;
  for (const Host& host : hosts) {
    for (const HostPort& port : host.ports)
      adapters[wiring[port.leaf].subnet] += port.on_fabric() ? 0 : 1;
  }
  for (Host& host : hosts) {
    const IdSet own = own_subnets(host, wiring, adapters);
    if (own.empty()) continue;
    const auto is_dead_end = [&](const HostPort& port) {
      return contains(own, wiring[port.leaf].subnet);
    };
    if (std::ranges::all_of(host.ports, is_dead_end)) continue;
    if (hosts.size() == 2 &&
        may_be_peers_fault(host, hosts[&host == hosts.data()], wiring, own.size()))
      continue;
    std::vector<std::string> cables;
    for (const HostPort& port : host.ports) {
      if (is_dead_end(port))
        cables.push_back(device_label(port) + " on " + seat_label(wiring, port));
    }
    findings.push_back(finding_at(
        wiring, host, *std::ranges::find_if(host.ports, is_dead_end), FindingKind::DeadEndSubnet,
        fmt::format("{} has ports that reach no other node, and so are not rails: {}; cable their "
                    "switches to the rest of the fabric, or list the ports in IgnoreHcas",
                    host.name, brief_list(cables))));
    std::erase_if(host.ports, is_dead_end);
  }
}

void drop_extra_ports(std::vector<Host>& hosts, const Wiring& wiring, Findings& findings) {
  const std::vector<IdSet> leaves = leaf_sets(hosts);
  std::vector<Tally<std::size_t>> spread(wiring.size());
  std::vector<std::size_t> plain_hosts(wiring.size());
  for (std::size_t i = 0; i < hosts.size(); ++i) {
    for (const std::uint32_t leaf : leaves[i]) {
      spread[leaf].add(leaves[i].size());
      if (leaves[i].size() == hosts[i].ports.size()) ++plain_hosts[leaf];
    }
  }
  for (std::size_t i = 0; i < hosts.size(); ++i) {
    Host& host = hosts[i];
    const std::size_t distinct = leaves[i].size();
    // More doubled leaves than that are a design.
    if (distinct < 2 || host.ports.size() - distinct > std::max<std::size_t>(1, distinct / 4))
      continue;
    while (host.ports.size() > distinct) {
      const HostPort& port = *doubled_port(host);
      const auto is_faster = [&](const HostPort& other) {
        return other.leaf == port.leaf && gbps(other.rate) > gbps(port.rate);
      };
      // With fewer leaves than its neighbors, the host has a rail's cable on the wrong one.
      if (!port.on_fabric() || distinct < spread[port.leaf].winner()) break;
      if (2 * plain_hosts[port.leaf] < spread[port.leaf].total() &&
          std::ranges::none_of(host.ports, is_faster))
        break;
      findings.push_back(finding_at(
          wiring, host, port, FindingKind::ExtraPort,
          fmt::format("{} is a second port of that node on {}, and is not used as a rail; if that "
                      "is meant, list it in IgnoreHcas",
                      port_label(host, port), seat_label(wiring, port))));
      host.ports.erase(host.ports.begin() + (&port - host.ports.data()));
    }
  }
}

}  // namespace railyard::inference
