// What tells the compute fabric from other Ethernet networks, since LLDP is heard on all of them. A
// host's management port would pass for a rail, and the network that reaches all switches for a
// spine.

#include "topo/base/strings.h"
#include "topo/infer/affinity.h"
#include "topo/infer/survey.h"

namespace railyard::inference {
namespace {

bool is_ethernet_switch(const Wiring& wiring, std::uint32_t position) {
  return wiring.is_present(position) && wiring[position].ethernet;
}

Verdict on_switches(const HostSurvey& seen, const std::vector<bool>& switches) {
  return ports_where(seen, [&](const Host&, const HostPort& port) { return switches[port.leaf]; });
}

bool is_ethernet_cable(const HostSurvey& seen, const HostPort& port) {
  return port.on_fabric() && seen.wiring[port.leaf].ethernet;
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

// Switches and cables of other networks

/// A switch is for management once it has so many rejected ports for each one that is not.
constexpr std::size_t kRejectedLead = 4;
/// A switch has one port for its own management, or two for redundancy.
constexpr std::size_t kMostManagementPorts = 2;

std::vector<bool> ignored_switches(const HostSurvey& survey) {
  const NodeIndex listed(survey.input.settings.ignore_switches);
  return collect(survey.wiring.switches, [&](const WiredSwitch& one) {
    return one.ethernet && one.present && listed.find(one.device->description);
  });
}

/// For each switch, whether it is an Ethernet switch that mostly serves rejected ports, or that is
/// named for management and serves no host with several cables.
std::vector<bool> management_switches(const HostSurvey& survey) {
  const Wiring& wiring = survey.wiring;
  std::vector<std::size_t> kept(wiring.size());
  std::vector<std::size_t> rejected(wiring.size());
  std::vector<bool> serves_gpus(wiring.size());
  const auto is_cabled = [&](const HostPort& port) { return is_ethernet_cable(survey, port); };
  for (const Host& host : survey.hosts) {
    for (const RejectedPort& one : host.rejected) ++rejected[one.port.leaf];
    // Servers and BMCs with one cable, of which nothing is known, do not save a switch.
    const auto cables = std::ranges::count_if(host.ports, is_cabled) +
                        std::ranges::count_if(host.rejected, is_cabled, &RejectedPort::port);
    for (const HostPort& port : host.ports) {
      if (!is_cabled(port)) continue;
      if (cables > 1) ++kept[port.leaf];
      if (host.has_gpus() && host.has_rdma_device(port)) serves_gpus[port.leaf] = true;
    }
  }
  const bool any_kept = std::ranges::any_of(kept, [](std::size_t count) { return count > 0; });
  std::vector<bool> management(wiring.size());
  for (std::uint32_t i = 0; i < wiring.size(); ++i) {
    if (!is_ethernet_switch(wiring, i) || serves_gpus[i]) continue;
    management[i] = rejected[i] > kRejectedLead * kept[i] ||
                    (any_kept && kept[i] == 0 && says_management(wiring[i].device->description));
  }
  return management;
}

void remove_switches(Wiring& wiring, const std::vector<bool>& unwanted) {
  remove_cables(wiring, [&](std::uint32_t own, const Cable&) { return unwanted[own]; });
}

void remove_rejected_cables(HostSurvey& survey) {
  std::set<std::pair<std::uint32_t, std::uint16_t>> ends;
  for (const Host& host : survey.hosts) {
    for (const auto& [port, reason] : host.rejected) {
      if (survey.wiring[port.leaf].ethernet && port.on_fabric()) {
        ends.emplace(port.leaf, port.leaf_port);
      }
    }
  }
  remove_cables(survey.wiring, [&](std::uint32_t own, const Cable& cable) {
    return ends.contains({own, cable.port});
  });
}

/// A switch's own management port says so, or has a host's kind of name unlike its others.
void remove_management_ports(Wiring& wiring) {
  constexpr std::array<std::string_view, 6> kUsualStems{"eth", "ma", "me", "em", "fxp", "vme"};
  const auto stem_of = [&](std::uint32_t own, const Cable& cable) {
    return name_stem(port_word(wiring[own].port_names, cable.port));
  };
  std::vector<Tally<std::string>> stems(wiring.size());
  remove_cables(wiring, [&](std::uint32_t own, const Cable& cable) {
    if (!wiring[own].ethernet || cable.peer == kNone) return false;
    const std::string stem = stem_of(own, cable);
    if (std::ranges::count(kUsualStems, stem) == 0) return says_management(stem);
    if (stems[own].total() == 0) {
      for (const Cable& other : wiring[own].cables) stems[own].add(stem_of(own, other));
    }
    const std::size_t alike = stems[own].count(stem);
    return alike <= kMostManagementPorts && is_most(stems[own].total() - alike, stems[own].total());
  });
}

/// A switch with no host that is cabled both to leaves and to those leaves' spines is in no tier.
/// Of two such neighbors, it is the one that has more of them.
std::vector<bool> switches_across_tiers(const Wiring& wiring) {
  const auto is_leaf = [&](const Bundle& bundle) { return wiring[bundle.peer].adapters > 0; };
  std::vector<IdSet> rivals(wiring.size());
  for (std::uint32_t own = 0; own < wiring.size(); ++own) {
    const std::vector<Bundle>& bundles = wiring[own].bundles;
    if (!wiring[own].ethernet || wiring[own].adapters > 0) continue;
    if (std::ranges::none_of(bundles, is_leaf)) continue;
    const auto is_shared_leaf = [&](const Bundle& bundle) {
      return is_leaf(bundle) && wiring[own].is_cabled_to(bundle.peer);
    };
    for (const Bundle& bundle : bundles) {
      if (!is_leaf(bundle) && std::ranges::any_of(wiring[bundle.peer].bundles, is_shared_leaf)) {
        rivals[own].push_back(bundle.peer);
      }
    }
  }
  std::vector<bool> across(wiring.size());
  for (std::uint32_t own = 0; own < wiring.size(); ++own) {
    across[own] = !rivals[own].empty() && std::ranges::all_of(rivals[own], [&](auto other) {
      return rivals[other].size() < rivals[own].size();
    });
  }
  return across;
}

/// For each leaf, the only leaf that it is cabled to, if the two share most of their hosts.
std::vector<std::uint32_t> paired_leaves(const HostSurvey& survey) {
  const Wiring& wiring = survey.wiring;
  std::vector<IdSet> hosts_on(wiring.size());
  for (std::uint32_t host = 0; host < survey.hosts.size(); ++host) {
    for (const HostPort& port : survey.hosts[host].ports) {
      IdSet& hosts = hosts_on[port.leaf];
      if (port.on_fabric() && (hosts.empty() || hosts.back() != host)) hosts.push_back(host);
    }
  }
  const auto only_leaf_beside = [&](std::uint32_t own) {
    const auto is_leaf = [&](const Bundle& bundle) { return wiring[bundle.peer].adapters > 0; };
    const std::vector<Bundle>& bundles = wiring[own].bundles;
    return std::ranges::count_if(bundles, is_leaf) == 1
               ? std::ranges::find_if(bundles, is_leaf)->peer
               : kNone;
  };
  std::vector<std::uint32_t> partners(wiring.size(), kNone);
  for (std::uint32_t own = 0; own < wiring.size(); ++own) {
    const std::uint32_t other = wiring[own].ethernet ? only_leaf_beside(own) : kNone;
    if (other == kNone || only_leaf_beside(other) != own) continue;
    const std::size_t shared = std::ranges::count_if(
        hosts_on[own], [&](std::uint32_t host) { return contains(hosts_on[other], host); });
    if (is_most(shared, std::min(hosts_on[own].size(), hosts_on[other].size())))
      partners[own] = other;
  }
  return partners;
}

/// A host's two cables to a pair of leaves are a bond, and the cables between those are no uplinks.
void remove_peer_links(HostSurvey& survey) {
  Wiring& wiring = survey.wiring;
  const std::vector<std::uint32_t> partners = paired_leaves(survey);
  for (Host& host : survey.hosts) {
    for (HostPort& port : host.ports) {
      const std::uint32_t partner = partners[port.leaf];
      if (partner == kNone || host.has_rdma_device(port)) continue;
      const auto is_on_pair = [&](const HostPort& other) {
        return other.leaf == port.leaf || other.leaf == partner;
      };
      if (std::ranges::count_if(host.ports, is_on_pair) != 2) continue;
      port.card = wiring[std::min(port.leaf, partner)].guid;
    }
  }
  // Without uplinks, the peer link is all that joins the two.
  remove_cables(wiring, [&](std::uint32_t own, const Cable& cable) {
    const std::uint32_t partner = partners[own];
    return partner != kNone && cable.peer == partner && wiring[own].bundles.size() > 1 &&
           wiring[partner].bundles.size() > 1;
  });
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

Verdict on_ignored_switches(const HostSurvey& seen) {
  return on_switches(seen, ignored_switches(seen));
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

void remove_other_networks(HostSurvey& survey) {
  Wiring& wiring = survey.wiring;
  remove_switches(wiring, ignored_switches(survey));
  std::vector<std::uint32_t> heard;
  for (std::uint32_t i = 0; i < wiring.size(); ++i) {
    if (is_ethernet_switch(wiring, i)) heard.push_back(i);
  }
  remove_switches(wiring, management_switches(survey));
  remove_rejected_cables(survey);
  remove_management_ports(wiring);
  remove_switches(wiring, switches_across_tiers(wiring));
  remove_peer_links(survey);
  for (const std::uint32_t i : heard) {
    if (!wiring.is_present(i)) survey.other_switches.push_back(wiring[i].name);
  }
  std::ranges::sort(survey.other_switches, natural_less);
  std::erase_if(survey.unnamed,
                [&](const HostPort& port) { return !wiring.is_present(port.leaf); });
}

}  // namespace railyard::inference
