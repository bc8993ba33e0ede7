#include "topo/infer/ethernet.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/model/map_queries.h"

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
  remove_cables(wiring, [&](std::uint32_t own, const Port&) { return unwanted[own]; });
}

void remove_rejected_cables(Survey& survey) {
  std::set<std::pair<std::uint32_t, std::uint16_t>> ends;
  for (const Host& host : survey.hosts) {
    for (const auto& [port, reason] : host.rejected) {
      if (survey.wiring[port.leaf].ethernet && port.on_fabric()) {
        ends.emplace(port.leaf, port.leaf_port);
      }
    }
  }
  remove_cables(survey.wiring, [&](std::uint32_t own, const Port& port) {
    return ends.contains({own, port.number});
  });
}

/// A switch's own management port says so, or has a host's kind of name unlike its others.
void remove_management_ports(Wiring& wiring) {
  constexpr std::array<std::string_view, 6> kUsualStems{"eth", "ma", "me", "em", "fxp", "vme"};
  std::set<std::pair<std::uint32_t, std::uint16_t>> ends;
  for (std::uint32_t own = 0; own < wiring.size(); ++own) {
    if (!is_ethernet_switch(wiring, own)) continue;
    const std::vector<Port>& ports = wiring[own].device->ports;
    std::map<std::string, std::vector<const Port*>> by_stem;
    for (const Port& port : ports) {
      by_stem[name_stem(port_word(wiring[own].port_names, port.number))].push_back(&port);
    }
    for (const auto& [stem, alike] : by_stem) {
      const bool stands_apart = std::ranges::count(kUsualStems, stem) > 0 &&
                                alike.size() <= kMostManagementPorts &&
                                is_most(ports.size() - alike.size(), ports.size());
      if (!stands_apart && !says_management(stem)) continue;
      for (const Port* port : alike) {
        if (wiring.of_device[port->peer] != kNone) ends.emplace(own, port->number);
      }
    }
  }
  remove_cables(wiring, [&](std::uint32_t own, const Port& port) {
    return ends.contains({own, port.number});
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
      return is_leaf(bundle) && std::ranges::binary_search(bundles, bundle.peer, {}, &Bundle::peer);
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
std::vector<std::uint32_t> paired_leaves(const Survey& survey) {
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
void remove_peer_links(Survey& survey) {
  Wiring& wiring = survey.wiring;
  const std::vector<std::uint32_t> partners = paired_leaves(survey);
  for (Host& host : survey.hosts) {
    for (HostPort& port : host.ports) {
      const std::uint32_t partner = partners[port.leaf];
      if (partner == kNone || has_rdma_device(host, port)) continue;
      const auto is_on_pair = [&](const HostPort& other) {
        return other.leaf == port.leaf || other.leaf == partner;
      };
      if (std::ranges::count_if(host.ports, is_on_pair) != 2) continue;
      port.card = wiring[std::min(port.leaf, partner)].guid;
    }
  }
  // Without uplinks, the peer link is all that joins the two.
  remove_cables(wiring, [&](std::uint32_t own, const Port& port) {
    const std::uint32_t partner = partners[own];
    return partner != kNone && wiring.of_device[port.peer] == partner &&
           wiring[own].bundles.size() > 1 && wiring[partner].bundles.size() > 1;
  });
}

}  // namespace

bool has_rdma_device(const Host& host, const HostPort& port) {
  return port.inventoried != nullptr ||
         (host.inventory != nullptr &&
          std::ranges::count(host.inventory->hcas, port.hca, &Hca::name) > 0);
}

void refuse_name_clash(const WiredSwitch& one) {
  if (one.device == nullptr || one.device->name_clash.empty()) return;
  throw InputError(
      printable(fmt::format("two switches have the same name, {}: {}; give each switch a name of "
                            "its own, save the tables "
                            "again if one was replaced, or list the name in IgnoreSwitches",
                            one.device->description, one.device->name_clash)));
}

std::vector<bool> ignored_switches(const Wiring& wiring, const InferSettings& settings) {
  const NodeIndex listed(settings.ignore_switches);
  std::vector<bool> ignored(wiring.size());
  for (std::uint32_t i = 0; i < wiring.size(); ++i) {
    ignored[i] = is_ethernet_switch(wiring, i) && listed.find(wiring[i].device->description);
  }
  return ignored;
}

std::vector<bool> management_switches(const std::vector<Host>& hosts, const Wiring& wiring) {
  std::vector<std::size_t> kept(wiring.size());
  std::vector<std::size_t> rejected(wiring.size());
  std::vector<bool> serves_gpus(wiring.size());
  const auto is_cabled = [&](const HostPort& port) {
    return port.on_fabric() && wiring[port.leaf].ethernet;
  };
  for (const Host& host : hosts) {
    for (const RejectedPort& one : host.rejected) ++rejected[one.port.leaf];
    // Servers and BMCs with one cable, of which nothing is known, do not save a switch.
    const auto cables = std::ranges::count_if(host.ports, is_cabled) +
                        std::ranges::count_if(host.rejected, is_cabled, &RejectedPort::port);
    for (const HostPort& port : host.ports) {
      if (!is_cabled(port)) continue;
      if (cables > 1) ++kept[port.leaf];
      if (host.has_gpus() && has_rdma_device(host, port)) serves_gpus[port.leaf] = true;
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

void remove_other_networks(Survey& survey, const InferSettings& settings) {
  Wiring& wiring = survey.wiring;
  remove_switches(wiring, ignored_switches(wiring, settings));
  std::vector<std::uint32_t> heard;
  for (std::uint32_t i = 0; i < wiring.size(); ++i) {
    if (is_ethernet_switch(wiring, i)) heard.push_back(i);
  }
  remove_switches(wiring, management_switches(survey.hosts, wiring));
  remove_rejected_cables(survey);
  remove_management_ports(wiring);
  for (const WiredSwitch& one : wiring.switches) refuse_name_clash(one);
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
