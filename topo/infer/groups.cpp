// Which nodes form a group, and how the groups are arranged in pods and islands.

#include "topo/base/disjoint_sets.h"
#include "topo/infer/survey.h"

namespace railyard::inference {
namespace {

// Groups, pods and islands

/// Groups of the hosts that have one width and share most of their leaves.
std::vector<HostGroup> cluster_hosts(std::vector<Host>& all) {
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::vector<Host*>> types;
  for (Host& host : all) types[{host.width, host.planes}].push_back(&host);
  std::vector<HostGroup> groups;
  for (const auto& [type, hosts] : types) {
    Clusters clusters = cluster_by_overlap(collect(hosts, &Host::leaves));
    const std::size_t first = groups.size();
    for (IdSet& pattern : clusters.patterns) {
      groups.push_back({.pattern = std::move(pattern),
                        .width = type.first,
                        .planes = type.first % type.second == 0 ? type.second : 1,
                        .guest = true});
    }
    for (std::size_t i = 0; i < hosts.size(); ++i) {
      HostGroup& group = groups[first + clusters.labels[i]];
      group.hosts.emplace_back(*hosts[i]);
      group.guest = group.guest && hosts[i]->above_leaves;
    }
  }
  std::ranges::sort(groups, {}, &HostGroup::first_host);
  return groups;
}

/// For each switch with a node on it, the width of the widest; but 0 for a spine or core that has a
/// stray cable or a host of its own.
std::vector<std::uint32_t> leaf_widths(const Survey& survey) {
  std::vector<std::uint32_t> usual(survey.wiring.size());
  for (const HostGroup& group : survey.groups) {
    for (const std::uint32_t leaf : group.pattern) {
      if (!group.guest) usual[leaf] = std::max(usual[leaf], group.width);
    }
  }
  const auto is_usual = [&](const Bundle& bundle) { return usual[bundle.peer] != 0; };
  std::vector<std::uint32_t> widths = usual;
  for (const Host& host : survey.hosts) {
    for (const HostPort& port : host.ports) {
      if (widths[port.leaf] != 0 || host.above_leaves) continue;
      if (std::ranges::count_if(survey.wiring[port.leaf].bundles, is_usual) < 2)
        widths[port.leaf] = host.width;
    }
  }
  return widths;
}

/// The leaves of each set of subnets that nodes join.
std::vector<IdSet> leaves_by_fabric(const Survey& survey,
                                    const std::vector<std::uint32_t>& widths) {
  const Wiring& wiring = survey.wiring;
  DisjointSets joined(wiring.size());
  for (const HostGroup& group : survey.groups) {
    for (const std::uint32_t leaf : group.pattern)
      joined.join(wiring[leaf].subnet, wiring[group.pattern.front()].subnet);
  }
  std::vector<IdSet> fabrics(wiring.size());
  for (std::uint32_t i = 0; i < wiring.size(); ++i) {
    if (widths[i] != 0) fabrics[joined.find(wiring[i].subnet)].push_back(i);
  }
  std::erase(fabrics, IdSet{});
  return fabrics;
}

/// Sets each group's island to a label, which is kNone where none of its leaves is on the fabric.
void label_islands(Survey& survey) {
  const Wiring& wiring = survey.wiring;
  DisjointSets joined(wiring.size());
  for (HostGroup& group : survey.groups) {
    group.island = kNone;
    for (const std::uint32_t leaf : group.leaves) {
      if (!wiring.is_present(leaf)) continue;
      if (group.island == kNone) group.island = wiring[leaf].subnet;
      joined.join(group.island, wiring[leaf].subnet);
    }
  }
  // Leaves that no table has reached yet are assumed to belong to the fabric that the tables show.
  const auto open = std::ranges::find_if(wiring.switches, &WiredSwitch::open);
  const auto known = std::ranges::find_if(survey.groups, [&](const HostGroup& group) {
    return group.island != kNone && wiring[group.island].ethernet && !wiring[group.island].open;
  });
  if (open != wiring.switches.end() && known != survey.groups.end())
    joined.join(open->subnet, known->island);
  for (HostGroup& group : survey.groups) {
    if (group.island != kNone) group.island = joined.find(group.island);
  }
}

/// The same for pods. Groups with no spines form one pod in each island.
void label_pods(Survey& survey) {
  const std::vector<IdSet> blocks = collect(survey.groups, [&](const HostGroup& group) {
    IdSet own = to_id_set(collect(group.leaves, [&](std::uint32_t leaf) {
      return leaf == kNone ? kNone : survey.tiers.block[leaf];
    }));
    std::erase(own, kNone);
    if (own.empty() && group.island != kNone) own.push_back(survey.wiring.size() + group.island);
    return own;
  });
  const Clusters pods = cluster_by_overlap(blocks, collect(survey.groups, &HostGroup::width));
  for (std::size_t g = 0; g < blocks.size(); ++g) survey.groups[g].pod = pods.labels[g];
}

/// The group of the previous map that most of this one's nodes were in, or null.
const Group* group_before(const HostGroup& group, const RailMap* previous) {
  Tally<const Group*> votes;
  for (const Host& host : group.hosts) {
    if (host.before != nullptr) votes.add(&previous->at(host.before->group));
  }
  return votes.winner();
}

/// Numbers the islands or pods by their first groups. A group whose leaves are all gone has no
/// label, and stays with those that it was with.
void number_labels(Survey& survey, std::uint32_t HostGroup::*label, std::uint32_t Group::*before) {
  const auto old_label = [&](const HostGroup& group) {
    const Group* old = group_before(group, survey.input.previous);
    return old == nullptr ? kNone : old->*before;
  };
  std::map<std::uint32_t, std::uint32_t> successors;
  for (const HostGroup& group : survey.groups) {
    if (group.*label != kNone) successors.emplace(old_label(group), group.*label);
  }
  std::map<std::uint32_t, std::uint32_t> numbers;
  for (HostGroup& group : survey.groups) {
    // The labels that count down from kNone are new ones.
    if (group.*label == kNone) {
      group.*label =
          successors.try_emplace(old_label(group), kNone - 1 - numbers.size()).first->second;
    }
    group.*label = numbers.try_emplace(group.*label, numbers.size()).first->second;
  }
}

/// Groups arrive in the order of their first nodes, so islands and pods follow the nodes' names.
void sort_groups(std::vector<HostGroup>& groups) {
  const auto place = [](const HostGroup& group) { return std::pair(group.island, group.pod); };
  std::ranges::stable_sort(groups, {}, place);
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::uint32_t> pods;
  for (HostGroup& group : groups)
    group.pod = pods.try_emplace(place(group), pods.size()).first->second;
}

/// Where a group has split, its larger part keeps the name. A new group never gets a name that the
/// previous map used for another.
void name_groups(std::vector<HostGroup>& groups, const RailMap* previous) {
  std::map<std::string, HostGroup*> heirs;
  if (previous != nullptr) {
    for (const Group& old : previous->groups) heirs[old.name] = nullptr;
  }
  const auto claim = [](const HostGroup& group) {
    return std::pair(-std::ssize(group.hosts), group.first_host());
  };
  for (HostGroup& group : groups) {
    const Group* old = group_before(group, previous);
    if (old == nullptr) continue;
    HostGroup*& heir = heirs[old->name];
    if (heir == nullptr || claim(group) < claim(*heir)) heir = &group;
  }
  for (const auto& [name, heir] : heirs) {
    if (heir != nullptr) heir->name = name;
  }
  std::size_t number = 0;
  for (HostGroup& group : groups) {
    while (group.name.empty()) {
      std::string name = "group" + std::to_string(++number);
      if (!heirs.contains(name)) group.name = std::move(name);
    }
  }
}

// Whether the hops between groups follow from their pods alone

/// Every two of the sets have a member in common.
bool all_pairs_meet(std::vector<IdSet> sets) {
  if (sets.size() < 2) return true;
  std::sort(sets.begin(), sets.end());
  sets.erase(std::unique(sets.begin(), sets.end()), sets.end());
  std::vector<std::uint32_t> all;
  for (const IdSet& set : sets) all.insert(all.end(), set.begin(), set.end());
  const std::size_t members = to_id_set(std::move(all)).size();
  for (const IdSet& a : sets) {
    // Two sets that each hold over half of all members must meet.
    if (is_most(a.size(), members)) continue;
    for (const IdSet& b : sets) {
      if (std::ranges::none_of(a, [&](std::uint32_t id) { return contains(b, id); })) return false;
    }
  }
  return true;
}

/// The cores that these spines reach.
IdSet cores_above(const Survey& survey, const IdSet& spines) {
  std::vector<std::uint32_t> cores;
  for (const std::uint32_t spine : spines) {
    const IdSet above = survey.tiers.above(survey.wiring, spine);
    cores.insert(cores.end(), above.begin(), above.end());
  }
  return to_id_set(std::move(cores));
}

bool is_hierarchical_on(const Survey& survey, std::span<const HostGroup> groups,
                        std::uint32_t rail) {
  std::map<std::uint32_t, std::vector<IdSet>> spines_in_pod;
  std::map<std::uint32_t, std::uint32_t> pod_of_block;
  std::map<std::uint32_t, std::uint32_t> network_of_pod;
  std::set<std::uint32_t> leaves;
  for (const HostGroup& group : groups) {
    const std::uint32_t leaf = group.leaves[rail];
    if (group.guest || !survey.wiring.is_present(leaf)) continue;
    if (!leaves.insert(leaf).second) return false;
    const std::uint32_t block = survey.tiers.block[leaf];
    if (block != kNone && pod_of_block.try_emplace(block, group.pod).first->second != group.pod) {
      return false;
    }
    spines_in_pod[group.pod].push_back(survey.tiers.above(survey.wiring, leaf));
    network_of_pod[group.pod] = survey.wiring[leaf].routed_network;
  }
  std::vector<IdSet> cores;
  for (const auto& [pod, spines] : spines_in_pod) {
    if (!all_pairs_meet(spines)) return false;
    for (const IdSet& distinct : std::set<IdSet>(spines.begin(), spines.end())) {
      cores.push_back(cores_above(survey, distinct));
      // Routers stand in for the cores of a subnet that has none.
      if (cores.back().empty() && network_of_pod[pod] != 0)
        cores.back() = {survey.wiring.size() + network_of_pod[pod]};
    }
  }
  return spines_in_pod.size() == 1 || all_pairs_meet(std::move(cores));
}

bool breaks_hierarchy(const Survey& survey, std::uint32_t leaf) {
  if (leaf == kNone) return false;
  const Shape shape = survey.tiers.form[leaf].shape;
  if (shape != Shape::Irregular) return shape != Shape::FatTree;
  const auto leads_aside = [&](std::uint32_t own) {
    return survey.tiers.has_short_cut(survey.wiring, own);
  };
  return leads_aside(leaf) ||
         std::ranges::any_of(survey.tiers.above(survey.wiring, leaf), leads_aside);
}

// Subnets that routers join. Each keeps its own tiers, pods and faults, and only the islands merge.

using Subnets = std::set<std::uint32_t>;

/// For each router, the subnets in which it has a working port.
std::vector<Subnets> subnets_of_routers(const Survey& survey) {
  const Wiring& wiring = survey.wiring;
  std::map<Guid, Subnets> seen;
  Subnets with_router;
  for (const WiredSwitch& one : wiring.switches) {
    for (const Cable& cable : one.cables) {
      if (cable.router == Guid{} || !cable.working) continue;
      seen[cable.router].insert(one.subnet);
      with_router.insert(one.subnet);
    }
  }
  std::vector<Subnets> routers = collect(seen, [](const auto& entry) { return entry.second; });
  if (survey.input.previous == nullptr) return routers;
  // A subnet that the scan cannot see is taken to have its routers still.
  std::map<std::uint32_t, Subnets> before;
  for (const Switch& old : survey.input.previous->switches) {
    const WiredSwitch& now = wiring[wiring.of_guid.at(old.guid)];
    if (old.routed_network != 0 && (now.stale || with_router.contains(now.subnet)))
      before[old.routed_network].insert(now.subnet);
  }
  const auto is_stale = [&](std::uint32_t subnet) { return wiring[subnet].stale; };
  for (const auto& entry : before) {
    if (std::ranges::any_of(entry.second, is_stale)) routers.push_back(entry.second);
  }
  return routers;
}

/// A packet passes one router at most, so subnets form a network only where every two of them share
/// one. Those without nodes, such as a storage subnet, play no part.
void number_networks(Survey& survey) {
  Subnets with_nodes;
  for (const HostGroup& group : survey.groups) {
    for (const std::uint32_t leaf : group.leaves) {
      if (survey.wiring.is_present(leaf)) with_nodes.insert(survey.wiring[leaf].subnet);
    }
  }
  std::map<std::uint32_t, Subnets> reach;
  for (Subnets& subnets : subnets_of_routers(survey)) {
    std::erase_if(subnets, [&](std::uint32_t subnet) { return !with_nodes.contains(subnet); });
    for (const std::uint32_t subnet : subnets) reach[subnet].insert(subnets.begin(), subnets.end());
  }
  std::map<Subnets, std::vector<std::uint32_t>> alike;
  for (const auto& [subnet, reached] : reach) alike[reached].push_back(subnet);
  std::vector<std::uint32_t> network_of(survey.wiring.size());
  std::uint32_t networks = 0;
  for (const auto& entry : alike) {
    if (entry.second.size() < 2) continue;
    ++networks;
    for (const std::uint32_t subnet : entry.second) network_of[subnet] = networks;
  }
  for (WiredSwitch& one : survey.wiring.switches) one.routed_network = network_of[one.subnet];
}

/// Gives one label to islands that routers join on every rail. One pair of groups is enough, so
/// that a leaf without uplinks does not part the islands.
void join_routed_islands(Survey& survey) {
  number_networks(survey);
  DisjointSets joined(survey.wiring.size());
  std::map<std::set<std::uint32_t>, std::uint32_t> island_on;
  for (const HostGroup& group : survey.groups) {
    std::set<std::uint32_t> networks;
    for (const std::uint32_t leaf : group.leaves) {
      if (survey.wiring.is_present(leaf)) networks.insert(survey.wiring[leaf].routed_network);
    }
    if (networks.empty() || networks.contains(0)) continue;
    joined.join(group.island, island_on.try_emplace(networks, group.island).first->second);
  }
  for (HostGroup& group : survey.groups) {
    if (group.island != kNone) group.island = joined.find(group.island);
  }
}

}  // namespace

Survey find_groups(HostSurvey nodes) {
  Survey survey{std::move(nodes), {}, Tiers()};
  survey.groups = cluster_hosts(survey.hosts);
  const std::vector<std::uint32_t> widths = leaf_widths(survey);
  survey.tiers = measure_tiers(survey.wiring, leaves_by_fabric(survey, widths), widths);
  number_rails(survey);
  label_islands(survey);
  label_pods(survey);
  join_routed_islands(survey);
  number_labels(survey, &HostGroup::island, &Group::island);
  number_labels(survey, &HostGroup::pod, &Group::pod);
  sort_groups(survey.groups);
  name_groups(survey.groups, survey.input.previous);
  return survey;
}

std::vector<std::uint32_t> home_groups(const Survey& survey) {
  std::vector<Tally<std::uint32_t>> users(survey.wiring.size());
  for (std::uint32_t g = 0; g < survey.groups.size(); ++g) {
    for (const Host& host : survey.groups[g].hosts) {
      for (const HostPort& port : host.ports) {
        if (port.leaf != kNone) users[port.leaf].add(g);
      }
    }
  }
  return collect(users, [](const auto& votes) { return votes.winner(kNone); });
}

bool is_hierarchical(const Survey& survey, std::span<const HostGroup> groups) {
  for (const HostGroup& group : groups) {
    for (const std::uint32_t leaf : group.leaves) {
      if (!group.guest && breaks_hierarchy(survey, leaf)) return false;
    }
  }
  for (std::uint32_t rail = 0; rail < groups.front().leaves.size(); ++rail) {
    if (!is_hierarchical_on(survey, groups, rail)) return false;
  }
  return true;
}

}  // namespace railyard::inference
