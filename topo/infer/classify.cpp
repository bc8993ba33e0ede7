#include "topo/infer/classify.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <map>
#include <set>
#include <utility>

#include "topo/infer/description.h"
#include "topo/infer/findings.h"
#include "topo/model/hca_name.h"

namespace railyard::inference {
namespace {

bool lists_port(const std::vector<std::string>& entries, const std::string& hca,
                std::uint16_t port) {
  return std::ranges::any_of(entries, [&](std::string_view entry) {
    const std::size_t colon = entry.find(':');
    return device_name(entry.substr(0, colon)) == device_name(hca) &&
           (colon == std::string_view::npos || entry.substr(colon + 1) == std::to_string(port));
  });
}

/// How a subnet serves its typical host. One subnet for each rail gives several that are alike.
struct SubnetService {
  std::size_t ports = 0;
  double gbps = 0;
  auto operator<=>(const SubnetService&) const = default;  // NOLINT(modernize-use-nullptr)
};

Tally<std::uint32_t> ports_by_subnet(const Host& host, const Wiring& wiring) {
  Tally<std::uint32_t> ports;
  for (const HostPort& port : host.ports) {
    if (wiring.is_present(port.leaf)) ports.add(wiring[port.leaf].subnet);
  }
  return ports;
}

std::map<std::uint32_t, SubnetService> subnet_services(const std::vector<Host>& hosts,
                                                       const Wiring& wiring) {
  std::map<std::uint32_t, std::pair<Tally<std::size_t>, Tally<double>>> votes;
  for (const Host& host : hosts) {
    const Tally<std::uint32_t> ports = ports_by_subnet(host, wiring);
    if (ports.votes().size() < 2) continue;
    for (const auto& [subnet, count] : ports.votes()) votes[subnet].first.add(count);
    for (const HostPort& port : host.ports) {
      if (wiring.is_present(port.leaf)) votes[wiring[port.leaf].subnet].second.add(gbps(port.rate));
    }
  }
  std::map<std::uint32_t, SubnetService> services;
  for (const auto& [subnet, vote] : votes) {
    services[subnet] = {vote.first.winner(), vote.second.winner()};
  }
  return services;
}

/// Of the subnets that share hosts, those that give them the most bandwidth are for computing.
void drop_lesser_subnets(std::vector<Host>& hosts, const Wiring& wiring) {
  const auto services = subnet_services(hosts, wiring);
  if (services.empty()) return;
  std::map<std::uint32_t, int> lesser_votes;
  for (const Host& host : hosts) {
    const Tally<std::uint32_t> ports = ports_by_subnet(host, wiring);
    if (ports.votes().size() < 2) continue;
    Tally<SubnetService> bandwidth;
    for (const auto& [subnet, count] : ports.votes()) {
      const SubnetService& service = services.at(subnet);
      bandwidth.add(service, count * static_cast<std::size_t>(std::max(service.gbps, 1.0)));
    }
    const SubnetService best = bandwidth.winner();
    for (const auto& entry : ports.votes()) {
      lesser_votes[entry.first] += services.at(entry.first) == best ? -1 : 1;
    }
  }
  drop_ports(hosts,
             [&](const HostPort& port) { return lesser_votes[wiring[port.leaf].subnet] > 0; });
}

/// While a node's rails are down, its storage ports must not take their place.
void drop_newcomers_during_outage(std::vector<Host>& hosts) {
  for (Host& host : hosts) {
    if (host.before == nullptr || std::ranges::all_of(host.ports, &HostPort::on_fabric)) continue;
    const auto& before = host.before->ports;
    const auto is_new = [&](const HostPort& port) {
      return std::ranges::find(before, port.guid, &RailPort::guid) == before.end() &&
             std::ranges::find(before, port.hca, &RailPort::hca) == before.end();
    };
    if (host.ports.size() > before.size()) std::erase_if(host.ports, is_new);
  }
}

/// How the ports of one device name are cabled, over all hosts.
struct DeviceCabling {
  std::size_t across_groups = 0;
  Tally<std::pair<Speed, std::uint16_t>> speed_and_model;
};

std::map<std::string, DeviceCabling> device_habits(const std::vector<Host>& hosts,
                                                   const Wiring& wiring) {
  std::vector<std::uint32_t> sizes;
  sizes.reserve(hosts.size());
  for (const Host& host : hosts) sizes.push_back(std::bit_ceil(host.ports.size()));
  const Clusters groups = cluster_by_overlap(leaf_sets(hosts), sizes);
  std::vector<Tally<std::uint32_t>> users(wiring.size());
  // Hosts with fewer ports have no odd one, and would only cloud the view of the others' leaves.
  const auto counts = [&](std::size_t i) { return hosts[i].ports.size() > 2; };
  for (std::size_t i = 0; i < hosts.size(); ++i) {
    if (!counts(i)) continue;
    for (const HostPort& port : hosts[i].ports) users[port.leaf].add(groups.labels[i]);
  }
  std::map<std::string, DeviceCabling> habits;
  for (std::size_t i = 0; i < hosts.size(); ++i) {
    for (const HostPort& port : hosts[i].ports) {
      if (!counts(i) || port.hca.empty() || !port.on_fabric()) continue;
      DeviceCabling& own = habits[device_name(port.hca)];
      own.speed_and_model.add({port.rate.speed, port.adapter->device_id});
      // A stray cable or two do not make a leaf a shared one.
      const std::size_t others =
          users[port.leaf].total() - users[port.leaf].votes().at(groups.labels[i]);
      if (others > 2) ++own.across_groups;
    }
  }
  return habits;
}

/// Storage ports that share the subnet give themselves away: their leaves cut across the groups
/// that most ports form, or they are a slower model on every node.
void drop_odd_devices(std::vector<Host>& hosts, const Wiring& wiring) {
  const auto habits = device_habits(hosts, wiring);
  Tally<std::pair<Speed, std::uint16_t>> all;
  for (const auto& entry : habits) {
    all.add(entry.second.speed_and_model.winner(), entry.second.speed_and_model.total());
  }
  const auto [usual_speed, usual_model] = all.winner();
  std::set<std::string> shared;
  std::set<std::string> slower;
  for (const auto& [name, own] : habits) {
    const auto [speed, model] = own.speed_and_model.winner();
    const std::size_t ports = own.speed_and_model.total();
    if (2 * own.across_groups > ports) shared.insert(name);
    if (speed < usual_speed && model != usual_model) slower.insert(name);
  }
  if (shared.empty() && slower.empty()) return;
  for (Host& host : hosts) {
    // Nodes of another type may use the same names for their compute ports.
    Speed best = Speed::Unknown;
    for (const HostPort& port : host.ports) best = std::max(best, port.rate.speed);
    const auto is_odd = [&](const HostPort& port) {
      const std::string name = device_name(port.hca);
      return shared.contains(name) || (port.rate.speed < best && slower.contains(name));
    };
    const std::size_t count = std::ranges::count_if(host.ports, is_odd);
    if (2 * count < host.ports.size()) std::erase_if(host.ports, is_odd);
  }
}

std::size_t position_in(const Inventory& inventory, const Hca& hca) {
  return &hca - inventory.hcas.data();
}

/// No GPU has this HCA among its nearest. One PCIe switch or several make no difference.
bool serves_no_gpu(const Inventory& inventory, const Hca& hca, bool ethernet) {
  const auto usable = [&](const Hca& other) {
    return std::ranges::any_of(other.ports, [&](const HcaPort& port) {
      return (port.link_layer == LinkLayer::Ethernet) == ethernet;
    });
  };
  const std::size_t own = position_in(inventory, hca);
  return std::ranges::all_of(inventory.gpus, [&](const Gpu& gpu) {
    if (gpu.distances[own] <= PciDistance::PXB) return false;
    for (std::size_t other = 0; other < inventory.hcas.size(); ++other) {
      if (gpu.distances[other] < gpu.distances[own] && usable(inventory.hcas[other])) return true;
    }
    return false;
  });
}

/// A virtual bridge can put all GPUs nearest to one HCA. The others are still theirs if they are in
/// the same subnet and there is one for each GPU, or they divide the GPUs and share a host bridge.
bool shares_ports_among_gpus(const Host& host, const Wiring& wiring) {
  const Inventory& inventory = *host.inventory;
  const bool one_each = inventory.gpus.size() == host.ports.size();
  const auto fits = [&](const HostPort& port) {
    if (wiring[port.leaf].subnet != wiring[host.ports.front().leaf].subnet) return false;
    if (one_each || port.inventoried == nullptr) return true;
    return std::ranges::any_of(inventory.gpus, [&](const Gpu& gpu) {
      return gpu.distances[position_in(inventory, *port.inventoried)] <= PciDistance::PHB;
    });
  };
  return inventory.gpus.size() % host.ports.size() == 0 && std::ranges::all_of(host.ports, fits);
}

bool is_paired_by_hand(const PairingOverride* pairing, const HostPort& port) {
  return pairing != nullptr && std::ranges::any_of(pairing->hcas, [&](const std::string& entry) {
           return names_port(entry, *port.inventoried, {.number = port.hca_port});
         });
}

/// A leaf and a device name.
using DeviceSeat = std::pair<std::uint32_t, std::string>;

DeviceSeat device_seat(const HostPort& port) { return {port.leaf, device_name(port.hca)}; }

/// For each seat, the nodes on which it is far from the GPUs, less those on which it is near.
std::map<DeviceSeat, int> vote_on_seats(const std::vector<Host>& hosts, const Wiring& wiring,
                                        const InferSettings& settings) {
  std::map<DeviceSeat, int> far_lead;
  for (const Host& host : hosts) {
    if (!host.has_gpus()) continue;
    const bool all_serve = shares_ports_among_gpus(host, wiring);
    const PairingOverride* pairing = override_for(settings.pairing_overrides, host.name);
    const auto is_far = [&](const HostPort& port) {
      return !all_serve && port.inventoried != nullptr && !is_paired_by_hand(pairing, port) &&
             serves_no_gpu(*host.inventory, *port.inventoried, host.ethernet);
    };
    // Then the HCAs beside its GPUs are not the cabled ones.
    if (std::ranges::all_of(host.ports, is_far)) continue;
    for (const HostPort& port : host.ports) far_lead[device_seat(port)] += is_far(port) ? 1 : -1;
  }
  return far_lead;
}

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

/// A host that is narrower than the usual nodes, and that nothing knows, is a node only as one of a
/// series. With few HCAs, that takes more than a handful on the wider nodes' leaves, or two for
/// each leaf of its own.
void drop_servers(std::vector<Host>& hosts, const Wiring& wiring, std::uint32_t usual_width) {
  std::vector<std::uint32_t> widest(wiring.size());
  std::map<std::pair<std::uint32_t, std::string>, Tally<std::uint32_t>> first_leaves;
  for (const Host& host : hosts) {
    if (host.width < usual_width) {
      first_leaves[{host.width, host.stem()}].add(
          std::ranges::min(host.ports, {}, &HostPort::leaf).leaf);
    }
    for (const HostPort& port : host.ports)
      widest[port.leaf] = std::max(widest[port.leaf], host.width);
  }
  const std::size_t many = std::max<std::size_t>(3, hosts.size() / 50);
  std::erase_if(hosts, [&](const Host& host) {
    if (host.width >= usual_width || host.is_known()) return false;
    const Tally<std::uint32_t>& series = first_leaves.at({host.width, host.stem()});
    if (!server_word_in(host.stem()).empty() || series.total() < 2) return true;
    if (host.width >= 4) return false;
    return widest[host.ports.front().leaf] > host.width
               ? series.total() < many
               : series.total() < 2 * series.votes().size();
  });
}

/// The switches that are leaves beyond doubt: they have a fair number of hosts, or a node with GPUs
/// or the commonest kind of name. With `cautious`, a node or two say too little, except in a mesh
/// of leaves.
std::vector<bool> sure_leaves(const std::vector<Host>& hosts, const Wiring& wiring, bool cautious) {
  Tally<std::string> stems;
  std::vector<std::size_t> load(wiring.size());
  for (const Host& host : hosts) {
    stems.add(host.stem());
    for (const HostPort& port : host.ports) ++load[port.leaf];
  }
  const std::string usual_stem = stems.winner();
  const std::size_t fullest = std::ranges::max(load);
  const auto is_loaded = [&](const Bundle& bundle) {
    return load[bundle.peer] > 2 || 2 * load[bundle.peer] > fullest;
  };
  std::vector<bool> is_mesh(wiring.size());
  for (std::uint32_t i = 0; i < wiring.size(); ++i) {
    if (is_loaded({.peer = i}) && std::ranges::any_of(wiring[i].bundles, is_loaded))
      is_mesh[wiring[i].subnet] = true;
  }
  std::vector<bool> sure(wiring.size());
  for (const Host& host : hosts) {
    const bool usual = host.has_gpus() || (!usual_stem.empty() && host.stem() == usual_stem);
    for (const HostPort& port : host.ports) {
      const bool tells = (!cautious && !host.above_leaves) || load[port.leaf] > 2 ||
                         is_mesh[wiring[port.leaf].subnet];
      if ((usual && tells) || 2 * load[port.leaf] > fullest) sure[port.leaf] = true;
    }
  }
  return sure;
}

/// Spines and cores are told by the leaves that they join and by having most of their cables to
/// switches.
void mark_hosts_above_leaves(std::vector<Host>& hosts, const Wiring& wiring, bool cautious) {
  const std::vector<bool> sure = sure_leaves(hosts, wiring, cautious);
  DisjointSets pods(wiring.size());
  std::vector<bool> is_spine(wiring.size());
  for (std::uint32_t leaf = 0; leaf < wiring.size(); ++leaf) {
    if (!sure[leaf]) continue;
    for (const Bundle& bundle : wiring[leaf].bundles) {
      pods.join(leaf, bundle.peer);
      is_spine[bundle.peer] = !sure[bundle.peer];
    }
  }
  const auto is_above = [&](const HostPort& port) {
    if (sure[port.leaf]) return false;
    std::set<std::uint32_t> joined;
    std::size_t cables = 0;
    for (const Bundle& bundle : wiring[port.leaf].bundles) {
      cables += bundle.cables;
      if (sure[bundle.peer]) joined.insert(bundle.peer);
      if (is_spine[bundle.peer] && !is_spine[port.leaf]) joined.insert(pods.find(bundle.peer));
    }
    return joined.size() > 1 && 2 * cables >= wiring[port.leaf].device->ports.size();
  };
  for (Host& host : hosts) host.above_leaves = std::ranges::all_of(host.ports, is_above);
}

}  // namespace

bool may_compute(const std::string& hca, std::uint16_t port, const InferSettings& settings) {
  if (hca.empty()) return true;
  return !lists_port(settings.ignore_hcas, hca, port) &&
         (settings.compute_hcas.empty() || lists_port(settings.compute_hcas, hca, port));
}

std::vector<IdSet> leaf_sets(const std::vector<Host>& hosts) {
  std::vector<IdSet> sets;
  sets.reserve(hosts.size());
  for (const Host& host : hosts) {
    std::vector<std::uint32_t> leaves;
    leaves.reserve(host.ports.size());
    for (const HostPort& port : host.ports) leaves.push_back(port.leaf);
    sets.push_back(to_id_set(std::move(leaves)));
  }
  return sets;
}

void keep_compute_ports(std::vector<Host>& hosts, const Wiring& wiring,
                        const InferSettings& settings, std::vector<Finding>& findings) {
  drop_ports(hosts,
             [&](const HostPort& port) { return !may_compute(port.hca, port.hca_port, settings); });
  keep_one_link_layer(hosts, wiring, settings);
  if (!settings.compute_hcas.empty()) return;
  drop_newcomers_during_outage(hosts);
  drop_dead_ends(hosts, wiring, findings);
  drop_far_from_gpus(hosts, wiring, settings);
  drop_lesser_subnets(hosts, wiring);
  drop_odd_devices(hosts, wiring);
  drop_extra_ports(hosts, wiring, findings);
}

// The nodes on a leaf vote, so that one HCA in the wrong slot is still a rail. A subnet in which
// every vote goes against is dropped whole, with its storage servers.
void drop_far_from_gpus(std::vector<Host>& hosts, const Wiring& wiring,
                        const InferSettings& settings) {
  std::map<DeviceSeat, int> far_seats = vote_on_seats(hosts, wiring, settings);
  std::map<std::uint32_t, bool> all_far;
  for (const auto& [seat, lead] : far_seats) {
    bool& so_far = all_far.try_emplace(wiring[seat.first].subnet, true).first->second;
    so_far = so_far && lead > 0;
  }
  std::erase_if(far_seats, [](const auto& entry) { return entry.second <= 0; });
  if (far_seats.empty()) return;
  drop_ports(hosts, [&](const HostPort& port) {
    return all_far[wiring[port.leaf].subnet] || far_seats.contains(device_seat(port));
  });
}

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
        cables.push_back(device_label(port) + " on " + leaf_port_label(wiring, port));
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
                      port_label(host, port), leaf_port_label(wiring, port))));
      host.ports.erase(host.ports.begin() + (&port - host.ports.data()));
    }
  }
}

void keep_compute_nodes(std::vector<Host>& hosts, const Wiring& wiring, std::uint32_t usual_width) {
  drop_servers(hosts, wiring, usual_width);
  // The leaves with few nodes that pass the first test help to find the cores in the second.
  for (const bool cautious : {true, false}) mark_hosts_above_leaves(hosts, wiring, cautious);
  std::erase_if(hosts, [](const Host& host) { return host.above_leaves && !host.is_known(); });
}

}  // namespace railyard::inference
