#include "topo/infer/ethernet.h"

#include <algorithm>
#include <map>
#include <set>

#include "topo/base/error.h"
#include "topo/infer/affinity.h"
#include "topo/infer/compute.h"
#include "topo/infer/positions.h"
#include "topo/model/inventory_queries.h"

namespace railyard::inference {
namespace {

/// The source of the cabling has already left out the Ethernet ports of the nodes whose inventories
/// show that they compute on InfiniBand.
bool prefers_roce(const Host& host, const Wiring& wiring) {
  const bool rated =
      std::ranges::all_of(host.ports, [](const HostPort& port) { return gbps(port.rate) > 0; });
  double lead = 0;
  for (const HostPort& port : host.ports) {
    const bool ethernet = wiring[port.leaf].ethernet;
    if (ethernet && host.inventory != nullptr) return true;
    lead += (ethernet ? 1 : -1) * (rated ? gbps(port.rate) : 1);
  }
  return lead > 0;
}

/// Where GPUs need more rails than the node has cards, each port of a card is one.
std::uint32_t planes_by_cards(const Host& host) {
  Tally<Guid> cards;
  Tally<Guid> rdma_ports;
  for (const HostPort& port : host.ports) {
    if (!port.on_fabric()) continue;
    cards.add(port.adapter->system_guid);
    rdma_ports.add(port.guid);
  }
  const auto usual_size = [](const Tally<Guid>& sets) {
    Tally<std::size_t> sizes;
    for (const auto& entry : sets.votes()) sizes.add(entry.second);
    return sizes.winner(1);
  };
  const std::size_t gpus = host.has_gpus() ? whole_gpus(*host.inventory).size() : 0;
  const bool several = cards.votes().size() > 1 || cards.total() == 2 || gpus == 1;
  return usual_size(several && cards.total() > gpus ? cards : rdma_ports);
}

/// Interfaces whose names tell nothing may take turns among networks that no cable joins.
std::uint32_t planes_by_turns(Host host, const Wiring& wiring) {
  sort_ports(host);
  std::vector<std::uint32_t> parts;
  for (const HostPort& port : host.ports) {
    if (wiring[port.leaf].bundles.empty()) return 1;
    parts.push_back(wiring[port.leaf].part);
  }
  const std::size_t count = to_id_set(parts).size();
  const bool in_turns = parts.size() > count && parts.size() % count == 0 &&
                        std::equal(parts.begin() + count, parts.end(), parts.begin());
  return in_turns ? count : 1;
}

std::size_t count_silent_rails(const Host& host, const InferSettings& settings) {
  return std::ranges::count_if(roce_cables(*host.inventory), [&](const RoceCable& cable) {
    const auto is_it = [&](const HostPort& port) {
      return port.hca == cable.hca->name && port.hca_port == cable.number;
    };
    return cable.link->up && !cable.link->neighbor && std::ranges::none_of(host.ports, is_it) &&
           may_compute(cable.hca->name, cable.port->number, settings) &&
           is_missed_by_a_gpu(host, *cable.hca);
  });
}

}  // namespace

void keep_one_link_layer(std::vector<Host>& hosts, const Wiring& wiring,
                         const InferSettings& settings) {
  std::set<std::uint32_t> storage;
  for (Host& host : hosts) {
    host.ethernet = prefers_roce(host, wiring);
    std::erase_if(host.ports, [&](const HostPort& port) {
      if (wiring[port.leaf].ethernet == host.ethernet) return false;
      if (host.ethernet && host.has_gpus()) storage.insert(wiring[port.leaf].subnet);
      return true;
    });
  }
  if (storage.empty()) return;
  // The RoCE nodes' InfiniBand subnets go with their storage servers, unless GPUs compute there.
  for (const Host& host : hosts) {
    if (host.ethernet || !host.has_gpus() || computes_on_ethernet(*host.inventory, settings))
      continue;
    for (const HostPort& port : host.ports) storage.erase(wiring[port.leaf].subnet);
  }
  drop_ports(hosts,
             [&](const HostPort& port) { return storage.contains(wiring[port.leaf].subnet); });
}

void find_planes(std::vector<Host>& hosts, const Wiring& wiring) {
  for (Host& host : hosts) {
    if (!host.ethernet) continue;
    host.planes = 1;
    if (host.before != nullptr && !std::ranges::all_of(host.ports, &HostPort::on_fabric)) {
      host.planes = std::ranges::max(host.before->ports, {}, &RailPort::plane).plane + 1;
    } else if (const std::uint32_t planes = planes_by_cards(host); planes > 1) {
      host.planes = planes;
    } else if (host.inventory == nullptr) {
      host.planes = planes_by_turns(host, wiring);
    }
  }
}

void settle_ethernet_widths(std::vector<Host>& hosts, const InferSettings& settings) {
  std::map<std::pair<std::uint32_t, std::string>, Tally<std::uint32_t>> planes;
  for (Host& host : hosts) {
    if (!host.ethernet) continue;
    if (host.has_gpus()) {
      const std::size_t cables = host.ports.size() + count_silent_rails(host, settings);
      if (cables > host.ports.size()) {
        host.width = std::max<std::size_t>(host.width, std::min(cables, kMaxRails));
      }
    }
    if (host.ports.size() == host.width) planes[{host.width, host.stem()}].add(host.planes);
  }
  for (Host& host : hosts) {
    if (!host.ethernet) continue;
    if (host.ports.size() != host.width || host.inventory == nullptr) {
      host.planes = planes[{host.width, host.stem()}].winner(host.planes);
    }
    if (host.width % host.planes != 0) host.planes = 1;
  }
}

void gather_planes(Host& host) {
  if (!std::ranges::all_of(host.ports, &HostPort::on_fabric)) return;
  for (auto rest = host.ports.begin(); rest != host.ports.end();) {
    const Guid card = rest->adapter->system_guid;
    rest = std::stable_partition(rest, host.ports.end(), [&](const HostPort& port) {
      return port.adapter->system_guid == card;
    });
  }
}

bool is_missed_by_a_gpu(const Host& host, const Hca& hca) {
  if (std::ranges::count(host.ports, &hca, &HostPort::inventoried) > 0) return true;
  const Hca* first = host.inventory->hcas.data();
  return std::ranges::any_of(host.inventory->gpus, [&](const Gpu& gpu) {
    return std::ranges::none_of(host.ports, [&](const HostPort& port) {
      return port.inventoried != nullptr &&
             gpu.distances[port.inventoried - first] <= gpu.distances[&hca - first];
    });
  });
}

double usual_ethernet_gbps(const Survey& survey) {
  Tally<double> rates;
  for (const Host& host : survey.hosts) {
    for (const HostPort& port : host.ports) {
      if (host.ethernet && gbps(port.rate) > 0) rates.add(gbps(port.rate));
    }
  }
  return rates.winner();
}

void describe_ethernet(const Survey& survey, const IdSet& leaves, Fabric& fabric) {
  fabric.ethernet = true;
  std::size_t uplinks = 0;
  std::size_t downlinks = 0;
  for (const std::uint32_t leaf : leaves) {
    const WiredSwitch& one = survey.wiring[leaf];
    const bool apart = one.part != survey.wiring[leaves.front()].part;
    if (one.open && (apart || one.bundles.empty())) fabric.spines_known = false;
    if (!one.has_known_uplinks()) continue;
    downlinks += one.adapters;
    for (const Bundle& bundle : one.bundles) uplinks += bundle.working;
  }
  if (!fabric.spines_known) fabric.hierarchical = true;
  // With no rate at all, the cables are counted.
  if (fabric.oversubscription == 0 && uplinks > 0) {
    fabric.oversubscription = static_cast<double>(downlinks) / static_cast<double>(uplinks);
  }
}

}  // namespace railyard::inference
