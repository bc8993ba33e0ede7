// LLDP is heard on every network of a switch. The management network reaches all switches, and
// would pass for a spine.

#include "topo/base/strings.h"
#include "topo/infer/survey.h"

namespace railyard::inference {
namespace {

/// A switch is for management once it has so many rejected ports for each one that is not.
constexpr std::size_t kRejectedLead = 4;
/// A switch has one port for its own management, or two for redundancy.
constexpr std::size_t kMostManagementPorts = 2;

bool is_ethernet_switch(const Wiring& wiring, std::uint32_t position) {
  return wiring.is_present(position) && wiring[position].ethernet;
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

std::vector<bool> ignored_switches(const HostSurvey& survey) {
  const NodeIndex listed(survey.input.settings.ignore_switches);
  return collect(survey.wiring.switches, [&](const WiredSwitch& one) {
    return one.ethernet && one.present && listed.find(one.device->description);
  });
}

std::vector<bool> management_switches(const HostSurvey& survey) {
  const Wiring& wiring = survey.wiring;
  std::vector<std::size_t> kept(wiring.size());
  std::vector<std::size_t> rejected(wiring.size());
  std::vector<bool> serves_gpus(wiring.size());
  const auto is_cabled = [&](const HostPort& port) {
    return port.on_fabric() && wiring[port.leaf].ethernet;
  };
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
