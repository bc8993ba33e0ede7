#include "topo/infer/remembered.h"

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "topo/model/inventory_queries.h"

namespace railyard::inference {
namespace {

bool replaces(const HostPort& now, const HostPort& lost) {
  if (now.leaf == lost.leaf && now.leaf_port == lost.leaf_port) return true;
  return !now.hca.empty() && device_name(now.hca) == device_name(lost.hca) &&
         now.hca_port == lost.hca_port;
}

/// A RoCE port has no GUID while its interface is turned off.
const Hca* inventoried_hca(const Host& host, const RailPort& old) {
  if (host.inventory == nullptr) return nullptr;
  for (const Hca& hca : host.inventory->hcas) {
    if (std::ranges::count(hca.ports, old.guid, &HcaPort::guid) > 0) return &hca;
    if (is_ethernet(old.rate) && hca.name == old.hca) return &hca;
  }
  return nullptr;
}

HostPort lost_port(const Host& host, const RailPort& old, std::uint32_t leaf) {
  const Hca* hca = inventoried_hca(host, old);
  return {.hca = hca == nullptr ? old.hca : hca->name,
          .guid = old.guid,
          .inventoried = hca,
          .leaf = leaf,
          .hca_port = old.hca_port,
          .leaf_port = old.leaf_port,
          .rate = old.rate};
}

}  // namespace

void remember_lost_ports(std::span<Host> hosts, std::span<const HostPort> unnamed,
                         const Wiring& wiring, const RailMap& previous) {
  std::unordered_set<Guid> on_fabric;
  for (const HostPort& port : unnamed) on_fabric.insert(port.guid);
  for (const Host& host : hosts) {
    for (const HostPort& port : host.ports) on_fabric.insert(port.guid);
  }
  const auto is_seen = [&](const RailPort& port) { return on_fabric.contains(port.guid); };
  for (Host& host : hosts) {
    if (host.before == nullptr) continue;
    if (host.ports.empty()) {
      // Its adapters now go by another name.
      if (std::ranges::any_of(host.before->ports, is_seen)) continue;
      host.identity = host.before->identity;
    }
    std::vector<HostPort> lost;
    for (const RailPort& old : host.before->ports) {
      // The cables of a bond share a GUID.
      const bool bonded =
          is_ethernet(old.rate) && std::ranges::count(host.ports, old.guid, &HostPort::guid) > 0;
      if (!old.leaf || (is_seen(old) && !bonded)) continue;
      HostPort port = lost_port(host, old, wiring.of_guid.at(previous.at(*old.leaf).guid));
      const auto stands_in = [&](const HostPort& now) { return replaces(now, port); };
      if (std::ranges::none_of(host.ports, stands_in)) lost.push_back(std::move(port));
    }
    host.ports.insert(host.ports.end(), lost.begin(), lost.end());
  }
}

std::vector<std::uint32_t> rail_numbers_as_before(std::span<const Host> hosts,
                                                  std::uint32_t rails) {
  std::vector<Tally<std::uint32_t>> votes(rails);
  for (const Host& host : hosts) {
    if (host.width != rails || host.before == nullptr || host.before->ports.size() != rails)
      continue;
    for (const HostPort& port : host.ports) {
      const auto old = std::ranges::find_if(host.before->ports, [&](const RailPort& one) {
        return one.guid == port.guid && one.hca_port == port.hca_port;
      });
      if (port.guid == Guid{} || old == host.before->ports.end()) continue;
      votes[port.position].add(static_cast<std::uint32_t>(old - host.before->ports.begin()));
    }
  }
  std::vector<std::uint32_t> numbers(rails);
  for (std::uint32_t rail = 0; rail < rails; ++rail) numbers[rail] = votes[rail].winner(rail);
  if (to_id_set(numbers).size() != rails) std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

}  // namespace railyard::inference
