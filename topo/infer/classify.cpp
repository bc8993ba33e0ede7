// Which ports carry traffic between GPUs. The table of rules is at the end.

#include <fmt/core.h>

#include <bit>
#include <utility>

#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/infer/affinity.h"
#include "topo/infer/survey.h"

namespace railyard {
namespace inference {
namespace {

// What the settings state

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
// reason. Some evidence counts only for a node that is seen alone: with no peers, a slow or idle
// port must be taken for one of another use, but on a fabric it is a rail with a fault.

/// What a rule goes by. Subnets are known only when the other networks' cables are gone, so the
/// rules that need them come last.
enum class Basis : std::uint8_t { Cables, EthernetCables, Subnets };

struct PortRule {
  Basis basis;
  /// ComputeHcas overrules it.
  bool is_guess;
  /// On a fabric. It may be null, and so may `alone`.
  Verdict (*judge)(const HostSurvey&);
  std::string_view reason;
  /// Removes the ports that it rejects from those of a node whose fabric is not known.
  void (*alone)(const Inventory&, std::vector<PortRef>&) = nullptr;
};

constexpr std::array<PortRule, 19> kPortRules{{
    {Basis::Cables, false, excluded_by_settings, "ComputeHcas or IgnoreHcas leaves it out"},
    {Basis::EthernetCables, false, on_ignored_switches, "IgnoreSwitches lists its switch"},
    {Basis::EthernetCables, false, ethernet_of_infiniband_nodes,
     "the inventories show that the node does not compute on Ethernet"},
    {Basis::EthernetCables, false, without_rdma, "it has no RDMA device"},
    {Basis::Cables, true, nullptr, "it is a part of another of the node's HCAs",
     drop_virtual_functions},
    {Basis::EthernetCables, true, named_for_management,
     "its name or its switch's is one for management or storage"},
    {Basis::EthernetCables, true, far_slower, "it is far slower than the node's other ports",
     drop_slow},
    {Basis::Cables, true, nullptr, "it is down on a card whose other ports are in use",
     drop_unused},
    {Basis::Cables, true, nullptr,
     "its card has several ports, and each GPU has one with a single port",
     drop_unrated_shared_cards},
    {Basis::EthernetCables, true, different_in_two_ways,
     "it differs from the node's other ports in two of rate, name, switch and uplinks"},
    {Basis::EthernetCables, true, on_switches_of_other_hosts,
     "its switch serves other hosts than the node's leaves do"},
    {Basis::EthernetCables, false, on_management_switches,
     "its switch is for management or storage"},
    {Basis::Subnets, false, on_other_link_layer, "the node computes on the other link layer"},
    {Basis::Subnets, true, new_during_outage, "it has appeared while the node's rails are down"},
    {Basis::Subnets, true, in_dead_ends, "its subnet reaches no other node"},
    {Basis::Subnets, true, far_from_gpus, "it is not among the nearest to any GPU", drop_spares},
    {Basis::Subnets, true, in_lesser_subnets, "another subnet gives the nodes more bandwidth"},
    {Basis::Subnets, true, unlike_the_rails,
     "its leaves cut across the groups, or it is a slower model"},
    {Basis::Subnets, true, second_on_a_leaf, "it is a second port of the node on one leaf"},
}};

void apply_rule(const PortRule& rule, HostSurvey& survey) {
  if (rule.judge == nullptr || (rule.is_guess && !survey.input.settings.compute_hcas.empty()))
    return;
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

/// What the rules leave of the ports of a lone node that are not of the `other` link layer.
std::vector<PortRef> judge_alone(const Inventory& inventory, std::vector<PortRef> ports,
                                 LinkLayer other) {
  std::erase_if(ports, [&](PortRef port) { return port_at(inventory, port).link_layer == other; });
  for (const PortRule& rule : kPortRules) {
    if (rule.alone != nullptr) rule.alone(inventory, ports);
  }
  return ports;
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

std::vector<std::uint32_t> rough_groups(const std::vector<std::vector<std::uint32_t>>& leaves) {
  const auto size_class = [](const auto& own) -> std::uint32_t {
    return std::bit_ceil(own.size());
  };
  return cluster_by_overlap(collect(leaves, to_id_set), collect(leaves, size_class)).labels;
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

}  // namespace inference

std::vector<PortRef> likely_compute_ports(const Inventory& inventory,
                                          const InferSettings& settings) {
  std::vector<PortRef> all;
  for (PortRef ref; ref.hca < inventory.hcas.size(); ++ref.hca) {
    const Hca& hca = inventory.hcas[ref.hca];
    for (ref.port = 0; ref.port < hca.ports.size(); ++ref.port) {
      if (may_compute(hca, hca.ports[ref.port].number, settings)) all.push_back(ref);
    }
  }
  sort_by_bus(inventory, all);
  if (!settings.compute_hcas.empty()) return all;
  std::vector<PortRef> likely = inference::judge_alone(inventory, all, LinkLayer::Ethernet);
  const std::vector<PortRef> ethernet =
      inference::judge_alone(inventory, all, LinkLayer::InfiniBand);
  const bool has_infiniband = std::ranges::any_of(likely, [&](PortRef port) {
    return port_at(inventory, port).link_layer == LinkLayer::InfiniBand;
  });
  if (!has_infiniband || prefers_ethernet(inventory, ethernet, likely)) likely = ethernet;
  const PairingOverride* line = override_for(settings.pairing_overrides, inventory.node);
  std::erase_if(all, [&](PortRef port) {
    return std::ranges::count(likely, port) == 0 &&
           !is_paired_by_hand(line, inventory.hcas[port.hca], port_at(inventory, port).number);
  });
  return all;
}

bool computes_on_ethernet(const Inventory& inventory, const InferSettings& settings) {
  if (inventory.gpus.empty() || !has_link_layer(inventory, LinkLayer::Ethernet)) return false;
  const std::vector<PortRef> likely = likely_compute_ports(inventory, settings);
  return !likely.empty() && std::ranges::all_of(likely, [&](PortRef port) {
    return port_at(inventory, port).link_layer == LinkLayer::Ethernet;
  });
}

}  // namespace railyard
