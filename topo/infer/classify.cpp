// Which ports carry traffic between GPUs. The table of rules is at the end.

#include <fmt/core.h>

#include <bit>
#include <utility>

#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/infer/affinity.h"
#include "topo/infer/survey.h"

namespace railyard::inference {
namespace {

using Ports = std::vector<const HostPort*>;

/// What a rule makes of the ports that the rules before it have left.
struct Verdict {
  Ports rejected;
  Findings findings;
};

template <typename Predicate>
Verdict ports_where(const HostSurvey& seen, const Predicate& holds) {
  Ports ports;
  for (const Host& host : seen.hosts) {
    for (const HostPort& port : host.ports) {
      if (holds(host, port)) ports.push_back(&port);
    }
  }
  return {ports};
}

// What the settings and the inventories state

Verdict excluded_by_settings(const HostSurvey& seen) {
  return ports_where(seen, [&](const Host&, const HostPort& port) {
    // The cables of a bond count on from the number of their one RDMA port.
    const bool bonded = seen.wiring[port.leaf].ethernet && port.inventoried != nullptr &&
                        port.inventoried->ports.size() == 1;
    const std::uint16_t number = bonded ? port.inventoried->ports[0].number : port.hca_port;
    if (port.inventoried != nullptr)
      return !may_compute(*port.inventoried, number, seen.input.settings);
    return !port.hca.empty() && !may_compute({.name = port.hca}, number, seen.input.settings);
  });
}

Verdict on_switches(const HostSurvey& seen, const std::vector<bool>& switches) {
  return ports_where(seen, [&](const Host&, const HostPort& port) { return switches[port.leaf]; });
}

Verdict on_ignored_switches(const HostSurvey& seen) {
  return on_switches(seen, ignored_switches(seen));
}

bool is_ethernet_cable(const HostSurvey& seen, const HostPort& port) {
  return port.on_fabric() && seen.wiring[port.leaf].ethernet;
}

Verdict ethernet_of_infiniband_nodes(const HostSurvey& seen) {
  const std::vector<bool> allowed = may_compute_on_ethernet(seen.input);
  return ports_where(seen, [&](const Host& host, const HostPort& port) {
    return is_ethernet_cable(seen, port) && host.inventory != nullptr &&
           !allowed[host.inventory - seen.input.inventories.data()];
  });
}

/// An inventory tells which interfaces can do RDMA, unless it can be tied to none of them.
Verdict without_rdma(const HostSurvey& seen) {
  return ports_where(seen, [&](const Host& host, const HostPort& port) {
    if (!is_ethernet_cable(seen, port) || host.inventory == nullptr) return false;
    const auto is_tied = [&](const HostPort& other) {
      return is_ethernet_cable(seen, other) && host.has_rdma_device(other);
    };
    return !is_tied(port) &&
           (has_ethernet_links(*host.inventory) || std::ranges::any_of(host.ports, is_tied));
  });
}

// How a host's Ethernet cables compare. LLDP shows every network, so names and rates count too.

/// A link that has fallen back to one lane has a quarter of its rate, so only less is a design.
constexpr double kFarSlower = 8;
/// At half the rate a port is only suspect.
constexpr double kSlower = 2;
/// A switch is shared once one in so many of its cables, and more than a stray one, is a
/// stranger's.
constexpr std::size_t kCablesForAStranger = 3;

struct EthernetHost {
  const Host* host = nullptr;
  Ports cables;

  /// What `make` gives for each of the cables.
  template <typename Make>
  auto each(const Make& make) const {
    return collect(cables, [&](const HostPort* port) { return std::invoke(make, *port); });
  }
};

/// The hosts that have several Ethernet cables to compare.
std::vector<EthernetHost> ethernet_hosts(const HostSurvey& seen) {
  std::vector<EthernetHost> hosts;
  for (const Host& host : seen.hosts) {
    Ports cables;
    for (const HostPort& port : host.ports) {
      if (is_ethernet_cable(seen, port)) cables.push_back(&port);
    }
    if (cables.size() > 1) hosts.push_back({&host, std::move(cables)});
  }
  return hosts;
}

const std::string& interface_of(const HostPort& port) {
  return port.adapter->port_names.empty() ? port.hca : port.adapter->port_names.front().name;
}

/// Hosts with one kind of name vote on each of their devices, so that a fault on a few changes
/// nothing. `doubts(host)` gives a flag for each cable. A host that doubts all of them has no vote.
template <typename Doubts>
Verdict voted_out(const std::vector<EthernetHost>& hosts, const Doubts& doubts) {
  std::map<std::string, std::unordered_map<std::string_view, int>> leads;
  std::vector<std::pair<const HostPort*, const int*>> ballots;
  for (const EthernetHost& host : hosts) {
    const std::vector<bool> doubted = doubts(host);
    const bool abstains = std::ranges::count(doubted, false) == 0;
    auto& of_devices = leads[host.host->stem()];
    for (std::size_t i = 0; i < doubted.size(); ++i) {
      const HostPort& port = *host.cables[i];
      int& lead = of_devices[port.hca.empty() ? interface_of(port) : port.hca];
      if (!abstains) lead += doubted[i] ? 1 : -1;
      ballots.emplace_back(&port, &lead);
    }
  }
  Ports ports;
  for (const auto& [port, lead] : ballots) {
    if (*lead > 0) ports.push_back(port);
  }
  return {ports};
}

/// For each cable, whether its rate is known and the host has one that is `factor` times as fast.
std::vector<bool> slower_by(double factor, const EthernetHost& host) {
  const double best =
      std::ranges::max(host.each([](const HostPort& port) { return gbps(port.rate); }));
  return host.each([&](const HostPort& port) {
    return gbps(port.rate) > 0 && factor * gbps(port.rate) <= best;
  });
}

Verdict named_for_management(const HostSurvey& seen) {
  std::unordered_map<std::string_view, bool> answers;
  const auto says_so = [&](const std::string& name) {
    const auto [answer, is_new] = answers.try_emplace(name);
    if (is_new) answer->second = says_management(name);
    return answer->second;
  };
  return voted_out(ethernet_hosts(seen), [&](const EthernetHost& host) {
    return host.each([&](const HostPort& port) {
      const std::string& interface = interface_of(port);
      const bool on_board = name_stem(interface) == "eno" && !host.host->has_rdma_device(port);
      return on_board || says_so(interface) || says_so(seen.wiring[port.leaf].device->description);
    });
  });
}

Verdict far_slower(const HostSurvey& seen) {
  return voted_out(ethernet_hosts(seen),
                   [](const EthernetHost& host) { return slower_by(kFarSlower, host); });
}

/// For each of the name stems, whether most of those of the fast cables are alike and it differs.
std::vector<bool> unlike_most(const std::vector<std::string>& stems,
                              const std::vector<bool>& slow) {
  Tally<std::string_view> votes;
  for (std::size_t i = 0; i < stems.size(); ++i) {
    if (!slow[i]) votes.add(stems[i]);
  }
  const std::string_view usual = votes.winner();
  const bool has_norm = is_most(votes.count(usual), votes.total());
  return collect(stems, [&](const std::string& stem) { return has_norm && stem != usual; });
}

Verdict different_in_two_ways(const HostSurvey& seen) {
  return voted_out(ethernet_hosts(seen), [&](const EthernetHost& host) {
    const auto interfaces =
        host.each([](const HostPort& port) { return name_stem(interface_of(port)); });
    const auto leaves =
        host.each([&](const HostPort& port) { return seen.wiring[port.leaf].stem; });
    const std::vector<bool> slow = slower_by(kSlower, host);
    const std::vector<bool> odd_interface = unlike_most(interfaces, slow);
    const std::vector<bool> odd_leaf = unlike_most(leaves, slow);
    const std::vector<bool> no_uplink =
        host.each([&](const HostPort& port) { return seen.wiring[port.leaf].bundles.empty(); });
    const bool most_have_uplinks = is_most(std::ranges::count(no_uplink, false), no_uplink.size());
    std::vector<bool> different(host.cables.size());
    for (std::size_t i = 0; i < different.size(); ++i) {
      const std::array<bool, 4> ways{slow[i], odd_interface[i], odd_leaf[i],
                                     most_have_uplinks && no_uplink[i]};
      different[i] = std::ranges::count(ways, true) > 1;
    }
    return different;
  });
}

/// Sorts hosts into groups by the `leaves` of their cables, one entry for each cable. Those with
/// far more cables set the patterns.
std::vector<std::uint32_t> rough_groups(const std::vector<std::vector<std::uint32_t>>& leaves) {
  const auto size_class = [](const auto& own) -> std::uint32_t {
    return std::bit_ceil(own.size());
  };
  return cluster_by_overlap(collect(leaves, to_id_set), collect(leaves, size_class)).labels;
}

/// Most of a host's leaves serve the same hosts, its group. A management switch serves several
/// groups, or one rack of a group.
Verdict on_switches_of_other_hosts(const HostSurvey& seen) {
  const std::vector<EthernetHost> hosts = ethernet_hosts(seen);
  const std::vector<std::uint32_t> groups = rough_groups(
      collect(hosts, [](const EthernetHost& host) { return host.each(&HostPort::leaf); }));
  std::vector<Tally<std::uint32_t>> groups_on(seen.wiring.size());
  std::vector<std::set<std::string_view>> interfaces_on(seen.wiring.size());
  // By group, number of cables and interface: a narrower type has its names on other rails.
  std::vector<std::map<std::pair<std::size_t, std::string_view>, Tally<std::uint32_t>>> leaves_of(
      hosts.size());
  for (std::size_t i = 0; i < hosts.size(); ++i) {
    for (const HostPort* port : hosts[i].cables) {
      groups_on[port->leaf].add(groups[i]);
      interfaces_on[port->leaf].insert(interface_of(*port));
      leaves_of[groups[i]][{hosts[i].cables.size(), interface_of(*port)}].add(port->leaf);
    }
  }
  const auto are_many = [](std::size_t strangers, std::size_t all) {
    return strangers > 1 && kCablesForAStranger * strangers >= all;
  };
  return voted_out(hosts, [&](const EthernetHost& host) {
    const std::uint32_t group = groups[&host - hosts.data()];
    std::vector<bool> doubted = host.each([&](const HostPort& port) {
      const Tally<std::uint32_t>& users = groups_on[port.leaf];
      if (are_many(users.total() - users.count(group), users.total())) return true;
      // A crossed cable leads to a leaf that other interfaces use, and does not count.
      const Tally<std::uint32_t>& used =
          leaves_of[group].at({host.cables.size(), interface_of(port)});
      std::size_t elsewhere = 0;
      for (const auto& [leaf, count] : used.votes()) {
        if (leaf != port.leaf && interfaces_on[leaf].size() == 1) elsewhere += count;
      }
      return are_many(elsewhere, used.total());
    });
    // Where half of its cables are in doubt, the host is the odd one.
    if (doubted.size() > 2 && !is_most(std::ranges::count(doubted, false), doubted.size())) {
      doubted.assign(doubted.size(), false);
    }
    return doubted;
  });
}

Verdict on_management_switches(const HostSurvey& seen) {
  return on_switches(seen, management_switches(seen));
}

// Link layers

/// A host with an inventory has Ethernet ports left only if it computes on them. Any other goes by
/// its bandwidth, or where rates are unknown by its number of ports.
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

/// The RoCE nodes' InfiniBand subnets go with their storage servers, unless GPUs compute there.
Verdict on_other_link_layer(const HostSurvey& seen) {
  const Wiring& wiring = seen.wiring;
  std::set<std::uint32_t> storage;
  for (const Host& host : seen.hosts) {
    if (!host.ethernet || !host.has_gpus()) continue;
    for (const HostPort& port : host.ports) {
      if (!wiring[port.leaf].ethernet) storage.insert(wiring[port.leaf].subnet);
    }
  }
  for (const Host& host : seen.hosts) {
    if (storage.empty() || host.ethernet || !host.has_gpus()) continue;
    if (computes_on_ethernet(*host.inventory, seen.input.settings)) continue;
    for (const HostPort& port : host.ports) storage.erase(wiring[port.leaf].subnet);
  }
  return ports_where(seen, [&](const Host& host, const HostPort& port) {
    return wiring[port.leaf].ethernet != host.ethernet ||
           storage.contains(wiring[port.leaf].subnet);
  });
}

/// While a node's rails are down, its storage ports must not take their place.
Verdict new_during_outage(const HostSurvey& seen) {
  if (seen.wiring.source() != Source::Scan) return {};
  return ports_where(seen, [](const Host& host, const HostPort& port) {
    if (host.before == nullptr) return false;
    const std::vector<RailPort>& before = host.before->ports;
    return host.ports.size() > before.size() &&
           !std::ranges::all_of(host.ports, &HostPort::on_fabric) &&
           std::ranges::count(before, port.guid, &RailPort::guid) == 0 &&
           std::ranges::count(before, port.hca, &RailPort::hca) == 0;
  });
}

// Subnets that lead nowhere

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
  const auto subnets =
      collect(host.ports, [&](const HostPort& port) { return wiring[port.leaf].subnet; });
  if (!are_distinct(subnets) || is_most(dead_ends, subnets.size())) return false;
  return peer.inventory == nullptr || std::ranges::any_of(peer.inventory->hcas, [](const Hca& hca) {
           return std::ranges::count(hca.ports, PortState::Down, &HcaPort::state) > 0;
         });
}

Verdict in_dead_ends(const HostSurvey& seen) {
  const std::vector<Host>& hosts = seen.hosts;
  const Wiring& wiring = seen.wiring;
  std::vector<std::size_t> adapters(wiring.size());
  for (const WiredSwitch& one : wiring.switches) adapters[one.subnet] += one.adapters;
  for (const Host& host : hosts) {
    for (const HostPort& port : host.ports) {
      adapters[wiring[port.leaf].subnet] += port.on_fabric() ? 0 : 1;
    }
  }
  Ports rejected;
  Findings findings;
  for (const Host& host : hosts) {
    const IdSet own = own_subnets(host, wiring, adapters);
    Ports ports;
    std::vector<std::string> cables;
    for (const HostPort& port : host.ports) {
      if (!contains(own, wiring[port.leaf].subnet)) continue;
      ports.push_back(&port);
      cables.push_back(device_label(port) + " on " + leaf_port_label(wiring, port));
    }
    if (ports.empty() || ports.size() == host.ports.size()) continue;
    if (hosts.size() == 2 &&
        may_be_peers_fault(host, hosts[&host == hosts.data() ? 1 : 0], wiring, own.size())) {
      continue;
    }
    findings.push_back(finding_at(
        wiring, host, *ports.front(), FindingKind::DeadEndSubnet,
        fmt::format("{} has ports that reach no other node, and so are not rails: {}; cable their "
                    "switches to the rest of the fabric, or list the ports in IgnoreHcas",
                    host.name, brief_list(cables))));
    rejected.insert(rejected.end(), ports.begin(), ports.end());
  }
  return {rejected, findings};
}

// Distance from the GPUs

/// A virtual bridge can put all GPUs nearest to one HCA. The others are still theirs if they are in
/// the same subnet and there is one for each GPU, or they divide the GPUs and share a host bridge.
bool shares_ports_among_gpus(const Host& host, const Wiring& wiring) {
  const Inventory& inventory = *host.inventory;
  const bool one_each = inventory.gpus.size() == host.ports.size();
  const auto fits = [&](const HostPort& port) {
    if (wiring[port.leaf].subnet != wiring[host.ports.front().leaf].subnet) return false;
    if (one_each || port.inventoried == nullptr) return true;
    return std::ranges::any_of(inventory.gpus, [&](const Gpu& gpu) {
      return gpu.distances[port.inventoried - inventory.hcas.data()] <= PciDistance::PHB;
    });
  };
  return inventory.gpus.size() % host.ports.size() == 0 && std::ranges::all_of(host.ports, fits);
}

/// The nodes on a leaf vote on each device name, so that one HCA in the wrong slot is still a rail.
/// A subnet in which every vote goes against is rejected whole, with its storage servers.
Verdict far_from_gpus(const HostSurvey& seen) {
  const Wiring& wiring = seen.wiring;
  std::vector<std::map<std::string, int>> far_lead(wiring.size());
  for (const Host& host : seen.hosts) {
    if (!host.has_gpus()) continue;
    const bool all_serve = shares_ports_among_gpus(host, wiring);
    const PairingOverride* pairing = override_for(seen.input.settings.pairing_overrides, host.name);
    const std::vector<Hca>& hcas = host.inventory->hcas;
    const auto is_rival = [&](std::size_t hca) {
      return std::ranges::any_of(hcas[hca].ports, [&](const HcaPort& port) {
        return (port.link_layer == LinkLayer::Ethernet) == host.ethernet;
      });
    };
    // One PCIe switch or several make no difference, since later rules can tell such ports apart.
    const auto is_far = [&](const HostPort& port) {
      return !all_serve && port.inventoried != nullptr &&
             !is_paired_by_hand(pairing, *port.inventoried, port.hca_port) &&
             serves_no_gpu(*host.inventory, port.inventoried - hcas.data(), Reach::Switches,
                           is_rival);
    };
    // If all are far, the HCAs beside its GPUs are not the cabled ones.
    if (std::ranges::all_of(host.ports, is_far)) continue;
    for (const HostPort& port : host.ports) {
      far_lead[port.leaf][device_name(port.hca)] += is_far(port) ? 1 : -1;
    }
  }
  std::vector<bool> has_far(wiring.size());
  std::vector<bool> has_near(wiring.size());
  for (std::uint32_t leaf = 0; leaf < wiring.size(); ++leaf) {
    for (const auto& [device, lead] : far_lead[leaf]) {
      (lead > 0 ? has_far : has_near)[wiring[leaf].subnet] = true;
    }
  }
  return ports_where(seen, [&](const Host&, const HostPort& port) {
    const std::uint32_t subnet = wiring[port.leaf].subnet;
    return has_far[subnet] && (!has_near[subnet] || far_lead[port.leaf][device_name(port.hca)] > 0);
  });
}

// Bandwidth of subnets

/// Of the subnets that share hosts, those that give them the most bandwidth are for computing.
/// Subnets that serve their typical host alike count together, as where each rail has its own.
Verdict in_lesser_subnets(const HostSurvey& seen) {
  const Wiring& wiring = seen.wiring;
  // For each host that is in several subnets, its number of ports in each.
  std::vector<std::map<std::uint32_t, std::size_t>> hosts;
  std::vector<Tally<std::size_t>> port_counts(wiring.size());
  std::vector<Tally<double>> rates(wiring.size());
  for (const Host& host : seen.hosts) {
    std::map<std::uint32_t, std::size_t> ports;
    for (const HostPort& port : host.ports) {
      if (wiring.is_present(port.leaf)) ++ports[wiring[port.leaf].subnet];
    }
    if (ports.size() < 2) continue;
    for (const auto& [subnet, count] : ports) port_counts[subnet].add(count);
    for (const HostPort& port : host.ports) rates[wiring[port.leaf].subnet].add(gbps(port.rate));
    hosts.push_back(std::move(ports));
  }
  const auto service = [&](std::uint32_t subnet) {
    return std::pair(port_counts[subnet].winner(), rates[subnet].winner());
  };
  std::vector<int> lesser_lead(wiring.size());
  for (const auto& ports : hosts) {
    Tally<std::pair<std::size_t, double>> bandwidth;
    for (const auto& [subnet, count] : ports) {
      bandwidth.add(service(subnet),
                    count * static_cast<std::size_t>(std::max(rates[subnet].winner(), 1.0)));
    }
    for (const auto& entry : ports)
      lesser_lead[entry.first] += service(entry.first) == bandwidth.winner() ? -1 : 1;
  }
  return ports_where(seen, [&](const Host&, const HostPort& port) {
    return lesser_lead[wiring[port.leaf].subnet] > 0;
  });
}

// Storage ports in the compute subnet

/// With fewer ports, a host has no minority of them that could be the odd ones.
constexpr std::size_t kLeastPortsToCompare = 3;
/// So many cables from other groups are slips, and do not make a leaf a shared one.
constexpr std::size_t kMostStrayHosts = 2;

/// How the ports of one device name are cabled, over all hosts.
struct DeviceCabling {
  std::size_t across_groups = 0;
  Tally<std::pair<Speed, std::uint16_t>> speed_and_model;
};

std::map<std::string, DeviceCabling> cabling_by_device(const HostSurvey& seen) {
  const std::vector<Host>& hosts = seen.hosts;
  const std::vector<std::uint32_t> groups = rough_groups(
      collect(hosts, [](const Host& host) { return collect(host.ports, &HostPort::leaf); }));
  std::vector<Tally<std::uint32_t>> users(seen.wiring.size());
  for (std::size_t i = 0; i < hosts.size(); ++i) {
    if (hosts[i].ports.size() < kLeastPortsToCompare) continue;
    for (const HostPort& port : hosts[i].ports) users[port.leaf].add(groups[i]);
  }
  std::map<std::string, DeviceCabling> devices;
  for (std::size_t i = 0; i < hosts.size(); ++i) {
    if (hosts[i].ports.size() < kLeastPortsToCompare) continue;
    for (const HostPort& port : hosts[i].ports) {
      if (port.hca.empty() || !port.on_fabric()) continue;
      DeviceCabling& own = devices[device_name(port.hca)];
      own.speed_and_model.add({port.rate.speed, port.model()});
      const std::size_t others = users[port.leaf].total() - users[port.leaf].count(groups[i]);
      if (others > kMostStrayHosts) ++own.across_groups;
    }
  }
  return devices;
}

/// A minority of a host's ports give themselves away: their leaves cut across the groups that most
/// ports form, or they are a slower model on every node.
Verdict unlike_the_rails(const HostSurvey& seen) {
  const auto devices = cabling_by_device(seen);
  Tally<std::pair<Speed, std::uint16_t>> all;
  for (const auto& entry : devices) {
    all.add(entry.second.speed_and_model.winner(), entry.second.speed_and_model.total());
  }
  const auto [usual_speed, usual_model] = all.winner();
  std::set<std::string> shared;
  std::set<std::string> slower;
  for (const auto& [name, own] : devices) {
    const auto [speed, model] = own.speed_and_model.winner();
    if (is_most(own.across_groups, own.speed_and_model.total())) shared.insert(name);
    if (speed < usual_speed && model != usual_model) slower.insert(name);
  }
  if (shared.empty() && slower.empty()) return {};
  Ports rejected;
  for (const Host& host : seen.hosts) {
    // Nodes of another type may use the same names for their compute ports.
    Speed best = Speed::Unknown;
    for (const HostPort& port : host.ports) best = std::max(best, port.rate.speed);
    Ports odd;
    for (const HostPort& port : host.ports) {
      const std::string name = device_name(port.hca);
      if (shared.contains(name) || (port.rate.speed < best && slower.contains(name))) {
        odd.push_back(&port);
      }
    }
    if (!is_most(host.ports.size() - odd.size(), host.ports.size())) continue;
    rejected.insert(rejected.end(), odd.begin(), odd.end());
  }
  return {rejected};
}

// Second ports on a leaf

/// A host may double one leaf in so many by accident. More are a design.
constexpr std::size_t kLeavesForADouble = 4;

/// Of the `ports` that share a leaf, the one that is least like the others.
Ports::const_iterator doubled_port(const Ports& ports) {
  const auto merit = [&](const HostPort* port) {
    return std::pair(gbps(port->rate),
                     std::ranges::count(ports, port->leaf_port, &HostPort::leaf_port));
  };
  auto worst = ports.end();
  for (auto port = ports.begin(); port != ports.end(); ++port) {
    if (std::ranges::count(ports, (*port)->leaf, &HostPort::leaf) < 2) continue;
    if (worst == ports.end() || merit(*port) <= merit(*worst)) worst = port;
  }
  return worst;
}

Verdict second_on_a_leaf(const HostSurvey& seen) {
  const std::vector<Host>& hosts = seen.hosts;
  const Wiring& wiring = seen.wiring;
  const std::vector<IdSet> leaves = collect(hosts, &Host::leaves);
  std::vector<Tally<std::size_t>> leaf_counts(wiring.size());
  std::vector<std::size_t> undoubled(wiring.size());
  for (std::size_t i = 0; i < hosts.size(); ++i) {
    for (const std::uint32_t leaf : leaves[i]) {
      leaf_counts[leaf].add(leaves[i].size());
      if (leaves[i].size() == hosts[i].ports.size()) ++undoubled[leaf];
    }
  }
  Ports rejected;
  Findings findings;
  for (std::size_t i = 0; i < hosts.size(); ++i) {
    const Host& host = hosts[i];
    const std::size_t distinct = leaves[i].size();
    const std::size_t doubles = host.ports.size() - distinct;
    if (doubles == 0 || distinct < 2) continue;
    if (doubles > std::max<std::size_t>(1, distinct / kLeavesForADouble)) continue;
    Ports ports = collect(host.ports, [](const HostPort& port) { return &port; });
    while (ports.size() > distinct) {
      const auto doubled = doubled_port(ports);
      const HostPort& port = **doubled;
      const auto is_faster = [&](const HostPort* other) {
        return other->leaf == port.leaf && gbps(other->rate) > gbps(port.rate);
      };
      // With fewer leaves than its neighbors, the host has a rail's cable on the wrong one.
      if (!port.on_fabric() || distinct < leaf_counts[port.leaf].winner()) break;
      const std::size_t neighbors = leaf_counts[port.leaf].total();
      const bool is_usual = is_most(neighbors - undoubled[port.leaf], neighbors);
      if (is_usual && std::ranges::none_of(ports, is_faster)) break;
      findings.push_back(finding_at(
          wiring, host, port, FindingKind::ExtraPort,
          fmt::format("{} is a second port of that node on {}, and is not used as a rail; if that "
                      "is meant, list it in IgnoreHcas",
                      port_label(host, port), leaf_port_label(wiring, port))));
      rejected.push_back(&port);
      ports.erase(doubled);
    }
  }
  return {rejected, findings};
}

// The table. A port is a compute port unless a rule rejects it, and the first that does gives the
// reason.

/// What a rule goes by. Subnets are known only when the other networks' cables are gone, so the
/// rules that need them come last.
enum class Basis : std::uint8_t { Cables, EthernetCables, Subnets };

struct PortRule {
  Basis basis;
  /// ComputeHcas overrules it.
  bool is_guess;
  Verdict (*judge)(const HostSurvey&);
  std::string_view reason;
};

constexpr std::array<PortRule, 16> kPortRules{{
    {Basis::Cables, false, excluded_by_settings, "ComputeHcas or IgnoreHcas leaves it out"},
    {Basis::EthernetCables, false, on_ignored_switches, "IgnoreSwitches lists its switch"},
    {Basis::EthernetCables, false, ethernet_of_infiniband_nodes,
     "the inventories show that the node does not compute on Ethernet"},
    {Basis::EthernetCables, false, without_rdma, "it has no RDMA device"},
    {Basis::EthernetCables, true, named_for_management,
     "its name or its switch's is one for management or storage"},
    {Basis::EthernetCables, true, far_slower, "it is far slower than the node's other ports"},
    {Basis::EthernetCables, true, different_in_two_ways,
     "it differs from the node's other ports in two of rate, name, switch and uplinks"},
    {Basis::EthernetCables, true, on_switches_of_other_hosts,
     "its switch serves other hosts than the node's leaves do"},
    {Basis::EthernetCables, false, on_management_switches,
     "its switch is for management or storage"},
    {Basis::Subnets, false, on_other_link_layer, "the node computes on the other link layer"},
    {Basis::Subnets, true, new_during_outage, "it has appeared while the node's rails are down"},
    {Basis::Subnets, true, in_dead_ends, "its subnet reaches no other node"},
    {Basis::Subnets, true, far_from_gpus, "it is not among the nearest to any GPU"},
    {Basis::Subnets, true, in_lesser_subnets, "another subnet gives the nodes more bandwidth"},
    {Basis::Subnets, true, unlike_the_rails,
     "its leaves cut across the groups, or it is a slower model"},
    {Basis::Subnets, true, second_on_a_leaf, "it is a second port of the node on one leaf"},
}};

void apply_rule(const PortRule& rule, HostSurvey& survey) {
  if (rule.is_guess && !survey.input.settings.compute_hcas.empty()) return;
  Verdict verdict = rule.judge(survey);
  std::ranges::move(verdict.findings, std::back_inserter(survey.findings));
  Ports& ports = verdict.rejected;
  if (ports.empty()) return;
  std::ranges::sort(ports);
  for (Host& host : survey.hosts) {
    host.reject(rule.reason,
                [&](const HostPort& port) { return std::ranges::binary_search(ports, &port); });
  }
}

/// Removes the hosts that have no cable but to other Ethernet networks. A node among them is
/// absent, unless it has RoCE ports, which may well be up.
void remove_uncabled_hosts(HostSurvey& survey) {
  const auto is_uncabled = [&](const Host& host) {
    return host.ports.empty() && std::ranges::all_of(host.rejected, [&](const RejectedPort& one) {
             return survey.wiring[one.port.leaf].ethernet;
           });
  };
  if (survey.wiring.source() > Source::Links) {
    std::vector<std::string> unlisted;
    survey.remove_hosts(is_uncabled, unlisted);
    return survey.leave_out("the topology does not list them", std::move(unlisted));
  }
  std::vector<std::string> unheard;
  for (Host& host : survey.hosts) {
    if (host.before != nullptr && std::ranges::none_of(host.ports, &HostPort::on_fabric)) {
      host.identity = host.before->identity;
    }
    if (!is_uncabled(host)) continue;
    if (survey.wiring.source() == Source::Scan && host.inventory != nullptr &&
        has_ethernet_links(*host.inventory) &&
        (count_fabric_cables(host) == 0 ||
         computes_on_ethernet(*host.inventory, survey.input.settings))) {
      unheard.push_back(host.name);
    } else if (host.inventory != nullptr ? count_fabric_cables(host) > 0 : host.listed) {
      survey.absent.push_back(host.name);
    }
  }
  std::erase_if(survey.hosts, is_uncabled);
  survey.leave_out("LLDP shows no compute port of theirs", std::move(unheard));
}

void require_a_port(const HostSurvey& survey) {
  const auto is_cabled = [](const Host& host) {
    return std::ranges::any_of(host.ports, &HostPort::on_fabric);
  };
  if (std::ranges::any_of(survey.hosts, is_cabled)) return;
  for (const Host& host : survey.hosts) {
    if (host.rejected.empty()) continue;
    throw InputError(printable(fmt::format(
        "found no compute node, as no port is a compute port: {} is none, since {}; check "
        "ComputeHcas and IgnoreHcas in railyard.conf",
        port_label(host, host.rejected.back().port), host.rejected.back().reason)));
  }
  if (!survey.unnamed.empty()) {
    throw InputError(fmt::format(
        "found no compute node: {} adapter ports do not name their hosts; give node inventories "
        "(--inventory) or a list of GUIDs and names (--names)",
        survey.unnamed.size()));
  }
  if (!survey.input.nodes.empty()) {
    throw InputError(fmt::format(
        "found no compute node: none of the {} given nodes is on this fabric; check their names, "
        "or give node inventories (--inventory)",
        survey.input.nodes.size()));
  }
  throw InputError(
      "found no compute node: no host is cabled to a switch, or IgnoreNodes in railyard.conf "
      "leaves none; scan from a host on the compute fabric");
}

}  // namespace

std::vector<bool> may_compute_on_ethernet(const InferInput& input) {
  std::vector<std::string> mapped;
  for (const Node& node :
       input.previous != nullptr ? input.previous->nodes : std::span<const Node>()) {
    if (std::ranges::any_of(node.ports, is_ethernet, &RailPort::rate)) mapped.push_back(node.name);
  }
  const NodeIndex was_on_roce(mapped);
  const std::span<const Inventory> inventories = input.inventories;
  std::vector<bool> allowed(inventories.size(), true);
  bool gpus_on_roce = false;
  bool gpus_on_infiniband = false;
  for (std::size_t i = 0; i < inventories.size(); ++i) {
    const Inventory& inventory = inventories[i];
    if (inventory.gpus.empty()) continue;
    allowed[i] = !has_link_layer(inventory, LinkLayer::InfiniBand) ||
                 was_on_roce.find(inventory.node) ||
                 computes_on_ethernet(inventory, input.settings);
    gpus_on_roce = gpus_on_roce || (allowed[i] && !inventory.hcas.empty());
    gpus_on_infiniband = gpus_on_infiniband || !allowed[i];
  }
  for (std::size_t i = 0; i < inventories.size() && input.settings.compute_hcas.empty(); ++i) {
    if (!inventories[i].gpus.empty()) continue;
    allowed[i] = has_link_layer(inventories[i], LinkLayer::InfiniBand)
                     ? gpus_on_roce && !gpus_on_infiniband
                     : gpus_on_roce || !gpus_on_infiniband;
  }
  return allowed;
}

HostSurvey classify_ports(HostSurvey survey) {
  const bool has_ethernet = std::ranges::any_of(survey.wiring.switches, &WiredSwitch::ethernet);
  for (const PortRule& rule : kPortRules) {
    if (rule.basis == Basis::Cables || (rule.basis == Basis::EthernetCables && has_ethernet)) {
      apply_rule(rule, survey);
    }
  }
  if (has_ethernet) remove_other_networks(survey);
  require_a_port(survey);
  remove_uncabled_hosts(survey);
  for (Host& host : survey.hosts) host.ethernet = prefers_roce(host, survey.wiring);

  std::vector<std::string> left_out;
  const auto has_no_port = [](const Host& host) { return host.ports.empty(); };
  survey.remove_hosts(has_no_port, left_out);
  for (const PortRule& rule : kPortRules) {
    if (rule.basis != Basis::Subnets) continue;
    apply_rule(rule, survey);
    if (std::ranges::all_of(survey.hosts, has_no_port)) require_a_port(survey);
    survey.remove_hosts(has_no_port, left_out);
  }
  survey.leave_out("they have no port on a compute fabric", std::move(left_out));
  if (survey.hosts.size() > kMaxNodes) {
    throw InputError(fmt::format("the fabric has more than {} hosts", kMaxNodes));
  }
  return survey;
}

}  // namespace railyard::inference
