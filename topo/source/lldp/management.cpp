// LLDP is heard on every network of a host or switch. The management network reaches all of them,
// and would pass for one more rail and for a spine.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <set>

#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/infer/classify.h"
#include "topo/model/node_index.h"
#include "topo/source/lldp/network.h"

namespace railyard {
namespace lldp {
namespace {

using inference::IdSet;
using inference::name_stem;
using inference::Tally;

/// The compute links of one host.
using HostLinks = std::vector<Link*>;

std::vector<HostLinks> compute_links_by_host(Network& network) {
  std::vector<HostLinks> hosts(network.boxes.size());
  for (Link& link : network.links) {
    if (network.is_host(link.near) && link.compute) hosts[link.near].push_back(&link);
  }
  std::erase_if(hosts, [](const HostLinks& links) { return links.size() < 2; });
  return hosts;
}

/// Hosts with one kind of name vote on each of their devices, so that a fault on a few changes
/// nothing. `odd_ones(host)` gives a flag for each of a host's links.
template <typename OddOnes>
void drop_by_vote(const Network& network, const std::vector<HostLinks>& hosts,
                  const OddOnes& odd_ones) {
  std::map<std::pair<std::string, std::string>, int> leads;
  std::vector<std::pair<Link*, const int*>> ballots;
  for (std::size_t host = 0; host < hosts.size(); ++host) {
    const std::vector<bool> odd = odd_ones(host);
    const bool all = std::ranges::count(odd, false) == 0;
    const std::string stem = name_stem(network.boxes[hosts[host].front()->near].name);
    for (std::size_t i = 0; i < odd.size(); ++i) {
      int& lead = leads[{stem, hosts[host][i]->device()}];
      if (!all) lead += odd[i] ? 1 : -1;
      ballots.emplace_back(hosts[host][i], &lead);
    }
  }
  for (const auto& [link, lead] : ballots) link->compute = *lead <= 0;
}

/// For each of the names, whether most are of one kind and it is not.
std::vector<bool> unlike_most(const std::vector<std::string>& names) {
  Tally<std::string> stems;
  for (const std::string& name : names) stems.add(name_stem(name));
  const std::string usual = stems.winner();
  const bool has_norm = 2 * stems.votes().at(usual) > names.size();
  std::vector<bool> unlike;
  unlike.reserve(names.size());
  for (const std::string& name : names) unlike.push_back(has_norm && name_stem(name) != usual);
  return unlike;
}

std::vector<bool> slow_or_named_apart(const Network& network, const HostLinks& links,
                                      const std::vector<bool>& has_trunk) {
  std::vector<std::string> ports;
  std::vector<std::string> leaves;
  double best = 0;
  std::size_t leading_on = 0;
  for (const Link* link : links) {
    ports.push_back(link->near_port);
    leaves.push_back(network.boxes[link->far].switch_name());
    best = std::max(best, link->gbps);
    leading_on += has_trunk[link->far] ? 1 : 0;
  }
  const std::vector<bool> odd_ports = unlike_most(ports);
  const std::vector<bool> odd_leaves = unlike_most(leaves);
  const bool most_lead_on = 2 * leading_on > links.size();
  std::vector<bool> odd;
  for (std::size_t i = 0; i < links.size(); ++i) {
    const double shortfall = links[i]->gbps > 0 ? best / links[i]->gbps : 1;
    const bool on_board = !links[i]->roce && name_stem(ports[i]) == "eno";
    const std::array<bool, 4> signs{odd_ports[i], odd_leaves[i], shortfall >= 2,
                                    most_lead_on && !has_trunk[links[i]->far]};
    const auto doubts = std::ranges::count(signs, true);
    odd.push_back(doubts > 1 || shortfall >= 8 || on_board || says_management(ports[i]) ||
                  says_management(leaves[i]));
  }
  return odd;
}

/// Most of a host's leaves serve the same hosts, its group. A management switch serves several
/// groups, or a rack of one.
class GroupTest {
 public:
  GroupTest(const Network& network, const std::vector<HostLinks>& hosts)
      : hosts_(hosts), users_(network.boxes.size()), devices_(network.boxes.size()) {
    std::vector<IdSet> leaves;
    std::vector<std::uint32_t> sizes;
    for (const HostLinks& links : hosts) {
      std::vector<std::uint32_t> own;
      own.reserve(links.size());
      for (const Link* link : links) own.push_back(link->far);
      leaves.push_back(inference::to_id_set(std::move(own)));
      sizes.push_back(std::bit_ceil(links.size()));
    }
    groups_ = inference::cluster_by_overlap(leaves, sizes).labels;
    for (std::size_t host = 0; host < hosts.size(); ++host) {
      for (const Link* link : hosts[host]) {
        users_[link->far].add(groups_[host]);
        devices_[link->far].insert(link->near_port);
        seats_[{groups_[host], link->near_port}].add(link->far);
      }
    }
  }

  std::vector<bool> operator()(std::size_t host) const {
    std::vector<bool> odd;
    odd.reserve(hosts_[host].size());
    for (const Link* link : hosts_[host]) odd.push_back(cuts_across(groups_[host], *link));
    const std::size_t count = std::ranges::count(odd, true);
    if (2 * count >= odd.size() && odd.size() > 2) odd.assign(odd.size(), false);
    return odd;
  }

 private:
  bool cuts_across(std::uint32_t group, const Link& link) const {
    const Tally<std::uint32_t>& users = users_[link.far];
    const std::size_t strangers = users.total() - users.votes().at(group);
    if (strangers > 1 && 3 * strangers >= users.total()) return true;
    // A crossed cable leads to a leaf that other devices use.
    const Tally<std::uint32_t>& seats = seats_.at({group, link.near_port});
    std::size_t elsewhere = 0;
    for (const auto& [leaf, count] : seats.votes()) {
      if (leaf != link.far && devices_[leaf].size() == 1) elsewhere += count;
    }
    return elsewhere > 1 && 3 * elsewhere >= seats.total();
  }

  const std::vector<HostLinks>& hosts_;
  std::vector<std::uint32_t> groups_;
  /// By switch: the groups and the interface names of the hosts on it.
  std::vector<Tally<std::uint32_t>> users_;
  std::vector<std::set<std::string>> devices_;
  /// By group and interface name, the switches.
  std::map<std::pair<std::uint32_t, std::string>, Tally<std::uint32_t>> seats_;
};

void drop_switches(Network& network, const std::vector<bool>& unwanted) {
  std::erase_if(network.links,
                [&](const Link& link) { return unwanted[link.near] || unwanted[link.far]; });
}

void drop_ignored_switches(Network& network, const InferSettings& settings) {
  const NodeIndex ignored(settings.ignore_switches);
  std::vector<bool> unwanted;
  unwanted.reserve(network.boxes.size());
  for (const Box& box : network.boxes) {
    unwanted.push_back(box.role == Role::Switch &&
                       (ignored.find(box.name) || ignored.find(box.switch_name())));
  }
  drop_switches(network, unwanted);
}

/// Two such switches look like one that cuts across groups or tiers, so this must come before any
/// judgment by structure.
void refuse_namesakes(const Network& network, std::uint32_t position) {
  const Box& box = network.boxes[position];
  if (box.role != Role::Switch || box.namesake == kNone) return;
  const auto witness = [&](std::uint32_t sighting) {
    const Sighting& one = network.sightings[sighting];
    return fmt::format("{} {} hears chassis {}", network.boxes[one.from].name,
                       one.entry->local_port, one.entry->neighbor.chassis);
  };
  throw InputError(printable(fmt::format(
      "two switches have the same name, {}: {}, and {}; give each switch a name of its own, save "
      "the tables again if one was replaced, or list the name in IgnoreSwitches",
      box.switch_name(), witness(box.first_heard), witness(box.namesake))));
}

void judge_host_links(Network& network, const InferSettings& settings) {
  for (Link& link : network.links) {
    const std::uint16_t number = link.roce ? link.roce->port->number : 1;
    link.compute = link.compute && (!network.is_host(link.near) ||
                                    inference::may_compute(link.device(), number, settings));
  }
  if (!settings.compute_hcas.empty()) return;
  std::vector<bool> has_trunk(network.boxes.size());
  for (const Link& link : network.links) {
    if (!network.is_host(link.near)) has_trunk[link.near] = has_trunk[link.far] = true;
  }
  std::vector<HostLinks> hosts = compute_links_by_host(network);
  drop_by_vote(network, hosts, [&](std::size_t host) {
    return slow_or_named_apart(network, hosts[host], has_trunk);
  });
  hosts = compute_links_by_host(network);
  for (const HostLinks& links : hosts) {
    for (const Link* link : links) refuse_namesakes(network, link->far);
  }
  drop_by_vote(network, hosts, GroupTest(network, hosts));
}

/// Those that serve the hosts' other ports go with all that hangs on them. Servers and BMCs with
/// one cable, of which nothing is known, do not save a switch.
void drop_management_leaves(Network& network) {
  std::vector<std::size_t> cables(network.boxes.size());
  for (const Link& link : network.links) ++cables[link.near];
  std::vector<std::size_t> kept(network.boxes.size());
  std::vector<std::size_t> dropped(network.boxes.size());
  std::vector<bool> serves_gpus(network.boxes.size());
  for (const Link& link : network.links) {
    const Box& host = network.boxes[link.near];
    if (host.role != Role::Host) continue;
    if (!link.compute) ++dropped[link.far];
    if (link.compute && cables[link.near] > 1) ++kept[link.far];
    if (link.compute && link.roce && !host.inventory->gpus.empty()) serves_gpus[link.far] = true;
  }
  const bool any_kept = std::ranges::max(kept) > 0;
  std::vector<bool> unwanted(network.boxes.size());
  for (std::size_t i = 0; i < unwanted.size(); ++i) {
    const Box& box = network.boxes[i];
    if (box.role != Role::Switch) continue;
    const bool by_name = any_kept && kept[i] == 0 && says_management(box.switch_name());
    unwanted[i] = !serves_gpus[i] && (by_name || dropped[i] > 4 * kept[i]);
  }
  drop_switches(network, unwanted);
  std::erase_if(network.links, [](const Link& link) { return !link.compute; });
}

/// A switch's own management port has a name of another kind than its others.
void drop_management_ports(Network& network) {
  std::vector<Tally<std::string>> stems(network.boxes.size());
  for (const Link& link : network.links) {
    stems[link.far].add(name_stem(link.far_port));
    if (!network.is_host(link.near)) stems[link.near].add(name_stem(link.near_port));
  }
  const auto is_for_management = [&](std::uint32_t box, const std::string& port) {
    static const std::set<std::string> usual_stems{"eth", "ma", "me", "em", "fxp", "vme"};
    const std::string stem = name_stem(port);
    const std::size_t alike = stems[box].votes().at(stem);
    return says_management(port) ||
           (usual_stems.contains(stem) && alike <= 2 && 2 * alike < stems[box].total());
  };
  std::erase_if(network.links, [&](const Link& link) {
    return !network.is_host(link.near) && (is_for_management(link.near, link.near_port) ||
                                           is_for_management(link.far, link.far_port));
  });
}

struct Neighborhood {
  explicit Neighborhood(const Network& network)
      : hosts(network.boxes.size()), switches(network.boxes.size()) {
    for (const Link& link : network.links) {
      (network.is_host(link.near) ? hosts : switches)[link.far].push_back(link.near);
      if (!network.is_host(link.near)) switches[link.near].push_back(link.far);
    }
    for (IdSet& set : hosts) set = inference::to_id_set(std::move(set));
    for (IdSet& set : switches) set = inference::to_id_set(std::move(set));
  }

  /// By switch.
  std::vector<IdSet> hosts;
  std::vector<IdSet> switches;
};

/// A switch with no host that is cabled both to leaves and to those leaves' spines is in no tier.
void drop_switches_across_tiers(Network& network) {
  const Neighborhood around(network);
  const auto is_leaf = [&](std::uint32_t box) { return !around.hosts[box].empty(); };
  std::vector<IdSet> rivals(network.boxes.size());
  for (std::uint32_t own = 0; own < rivals.size(); ++own) {
    if (is_leaf(own) || std::ranges::none_of(around.switches[own], is_leaf)) continue;
    for (const std::uint32_t other : around.switches[own]) {
      const auto is_shared_leaf = [&](std::uint32_t box) {
        return is_leaf(box) && inference::contains(around.switches[own], box);
      };
      if (!is_leaf(other) && std::ranges::any_of(around.switches[other], is_shared_leaf)) {
        rivals[own].push_back(other);
      }
    }
  }
  std::vector<bool> unwanted(rivals.size());
  for (std::size_t own = 0; own < rivals.size(); ++own) {
    unwanted[own] = !rivals[own].empty() && std::ranges::all_of(rivals[own], [&](auto other) {
      return rivals[other].size() < rivals[own].size();
    });
  }
  drop_switches(network, unwanted);
}

/// Two leaves that end the same hosts' bonds have cables between them, which are not uplinks.
void drop_peer_links(Network& network) {
  const Neighborhood around(network);
  std::vector<std::uint32_t> pair_of(network.boxes.size(), kNone);
  std::erase_if(network.links, [&](const Link& link) {
    const IdSet& hosts = around.hosts[link.near];
    const std::size_t shared = std::ranges::count_if(
        hosts, [&](auto host) { return inference::contains(around.hosts[link.far], host); });
    const auto leaves_beside = [&](std::uint32_t box) {
      return std::ranges::count_if(around.switches[box],
                                   [&](auto other) { return !around.hosts[other].empty(); });
    };
    if (2 * shared <= hosts.size() || leaves_beside(link.near) > 1 || leaves_beside(link.far) > 1) {
      return false;
    }
    pair_of[link.near] = pair_of[link.far] = std::min(link.near, link.far);
    return around.switches[link.near].size() > 1 && around.switches[link.far].size() > 1;
  });
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::vector<Link*>> on_pair;
  for (Link& link : network.links) {
    if (network.is_host(link.near) && pair_of[link.far] != kNone) {
      on_pair[{link.near, pair_of[link.far]}].push_back(&link);
    }
  }
  for (const auto& [ends, links] : on_pair) {
    if (links.size() != 2) continue;
    links[0]->bond = links[1]->bond = "to " + network.boxes[ends.second].name;
  }
}

}  // namespace

std::vector<bool> cabled_boxes(const Network& network) {
  std::vector<bool> cabled(network.boxes.size());
  for (const Link& link : network.links) cabled[link.near] = cabled[link.far] = true;
  return cabled;
}

void drop_management(Network& network, const InferSettings& settings) {
  if (network.links.empty()) return;
  drop_ignored_switches(network, settings);
  const std::vector<bool> before = cabled_boxes(network);
  judge_host_links(network, settings);
  drop_management_leaves(network);
  drop_management_ports(network);
  for (const Link& link : network.links) {
    for (const std::uint32_t end : {link.near, link.far}) refuse_namesakes(network, end);
  }
  drop_switches_across_tiers(network);
  drop_peer_links(network);
  const std::vector<bool> after = cabled_boxes(network);
  for (std::uint32_t i = 0; i < after.size(); ++i) {
    if (before[i] && !after[i] && !network.is_host(i))
      network.left_out.push_back(network.boxes[i].switch_name());
  }
  std::ranges::sort(network.left_out, natural_less);
}

}  // namespace lldp

bool says_management(std::string_view name) {
  static const std::set<std::string> words{"mgmt", "mgt",  "management", "oob",     "bmc",
                                           "ipmi", "stor", "storage",    "frontend"};
  return std::ranges::any_of(
      lldp::words_in(name.substr(0, name.find('.'))),
      [](const std::string& word) { return words.contains(word) || word.starts_with("mgmt"); });
}

}  // namespace railyard
