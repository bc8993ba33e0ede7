// Which nodes form a group, and how the groups are arranged in pods and islands.

#include <algorithm>
#include <map>
#include <set>

#include "topo/infer/classify.h"
#include "topo/infer/survey.h"

namespace railyard::inference {
namespace {

// Groups, pods and islands

void find_cohorts(Survey& survey) {
  std::vector<IdSet> leaves = leaf_sets(survey.hosts);
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::vector<std::uint32_t>> types;
  for (std::uint32_t host = 0; host < survey.hosts.size(); ++host) {
    types[{survey.hosts[host].width, survey.hosts[host].planes}].push_back(host);
  }
  for (const auto& [type, hosts] : types) {
    std::vector<IdSet> sets;
    sets.reserve(hosts.size());
    for (const std::uint32_t host : hosts) sets.push_back(std::move(leaves[host]));
    Clusters clusters = cluster_by_overlap(sets);
    const std::size_t first = survey.groups.size();
    for (IdSet& pattern : clusters.patterns) {
      survey.groups.push_back({.pattern = std::move(pattern),
                               .width = type.first,
                               .planes = type.first % type.second == 0 ? type.second : 1,
                               .guest = true});
    }
    for (std::size_t i = 0; i < hosts.size(); ++i) {
      HostGroup& cohort = survey.groups[first + clusters.labels[i]];
      cohort.hosts.push_back(hosts[i]);
      cohort.guest = cohort.guest && survey.hosts[hosts[i]].above_leaves;
    }
  }
  std::ranges::sort(survey.groups, {},
                    [](const HostGroup& cohort) { return cohort.hosts.front(); });
}

/// For each switch with a node on it, the width of the widest; but 0 for a spine or core that has a
/// stray cable or a host of its own.
std::vector<std::uint32_t> leaf_widths(const Survey& survey) {
  std::vector<std::uint32_t> usual(survey.wiring.size());
  for (const HostGroup& cohort : survey.groups) {
    for (const std::uint32_t leaf : cohort.pattern) {
      if (!cohort.guest) usual[leaf] = std::max(usual[leaf], cohort.width);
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
  for (const HostGroup& cohort : survey.groups) {
    for (const std::uint32_t leaf : cohort.pattern)
      joined.join(wiring[leaf].subnet, wiring[cohort.pattern.front()].subnet);
  }
  std::vector<IdSet> fabrics(wiring.size());
  for (std::uint32_t i = 0; i < wiring.size(); ++i) {
    if (widths[i] != 0) fabrics[joined.find(wiring[i].subnet)].push_back(i);
  }
  std::erase(fabrics, IdSet{});
  return fabrics;
}

/// A label for each group, or kNone where none of its leaves is on the fabric.
using Labels = std::vector<std::uint32_t>;

Labels label_islands(const Survey& survey) {
  DisjointSets joined(survey.wiring.size());
  Labels islands;
  const std::vector<WiredSwitch>& switches = survey.wiring.switches;
  const auto open = std::ranges::find_if(switches, &WiredSwitch::open);
  for (const HostGroup& group : survey.groups) {
    std::uint32_t first = kNone;
    for (const std::uint32_t leaf : group.leaves) {
      if (!survey.wiring.is_present(leaf)) continue;
      if (first == kNone) first = survey.wiring[leaf].subnet;
      joined.join(first, survey.wiring[leaf].subnet);
    }
    islands.push_back(first);
  }
  // Leaves that no table has reached yet are assumed to belong to the fabric that the tables show.
  const auto known = std::ranges::find_if(islands, [&](std::uint32_t island) {
    return island != kNone && switches[island].ethernet && !switches[island].open;
  });
  if (open != switches.end() && known != islands.end()) joined.join(open->subnet, *known);
  for (std::uint32_t& island : islands) {
    if (island != kNone) island = joined.find(island);
  }
  return islands;
}

/// Groups with no spines form one pod in each island.
Labels label_pods(const Survey& survey, const Labels& islands) {
  std::vector<IdSet> blocks;
  std::vector<std::uint32_t> widths;
  for (std::size_t g = 0; g < survey.groups.size(); ++g) {
    std::vector<std::uint32_t> own;
    for (const std::uint32_t leaf : survey.groups[g].leaves) {
      if (leaf != kNone && survey.tiers.block[leaf] != kNone) {
        own.push_back(survey.tiers.block[leaf]);
      }
    }
    if (own.empty() && islands[g] != kNone) own.push_back(survey.wiring.size() + islands[g]);
    blocks.push_back(to_id_set(std::move(own)));
    widths.push_back(survey.groups[g].width);
  }
  return cluster_by_overlap(blocks, widths).labels;
}

/// For each group, the position of the previous map's group that most of its nodes were in.
Labels previous_groups(const Survey& survey) {
  Labels labels;
  for (const HostGroup& group : survey.groups) {
    Tally<std::uint32_t> votes;
    for (const std::uint32_t host : group.hosts) {
      const Node* before = survey.hosts[host].before;
      if (before != nullptr) votes.add(static_cast<std::uint32_t>(before->group));
    }
    labels.push_back(votes.winner(kNone));
  }
  return labels;
}

/// A group whose leaves are all gone stays with those that it was with.
void label_as_before(Labels& labels, const Labels& old_groups, const RailMap* previous,
                     std::uint32_t Group::*field) {
  const auto old_label = [&](std::size_t g) {
    return old_groups[g] == kNone ? kNone : previous->groups[old_groups[g]].*field;
  };
  std::map<std::uint32_t, std::uint32_t> successors;
  for (std::size_t g = 0; g < labels.size(); ++g) {
    if (labels[g] != kNone) successors.emplace(old_label(g), labels[g]);
  }
  for (std::uint32_t g = 0; g < labels.size(); ++g) {
    if (labels[g] != kNone) continue;
    labels[g] = successors.try_emplace(old_label(g), kNone - 1 - g).first->second;
  }
}

void sort_groups(std::vector<HostGroup>& groups) {
  // Groups arrive in the order of their first nodes, so numbering by first use follows the names.
  std::map<std::uint32_t, std::uint32_t> islands;
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::uint32_t> pods;
  const auto number_pods = [&] {
    pods.clear();
    for (HostGroup& group : groups) {
      group.pod = pods.try_emplace({group.island, group.pod}, pods.size()).first->second;
    }
  };
  for (HostGroup& group : groups) {
    group.island = islands.try_emplace(group.island, islands.size()).first->second;
  }
  number_pods();
  std::ranges::stable_sort(
      groups, {}, [](const HostGroup& group) { return std::pair(group.island, group.pod); });
  number_pods();
}

/// Where a group has split, its larger part keeps the name.
void keep_group_names(Survey& survey, const Labels& old_groups, const RailMap& previous) {
  std::map<std::uint32_t, HostGroup*> heirs;
  for (std::size_t g = 0; g < survey.groups.size(); ++g) {
    if (old_groups[g] == kNone) continue;
    HostGroup*& heir = heirs[old_groups[g]];
    if (heir == nullptr || survey.groups[g].hosts.size() > heir->hosts.size()) {
      heir = &survey.groups[g];
    }
  }
  for (const auto& [old, heir] : heirs) heir->name = previous.groups[old].name;
}

/// A new group never gets a name that the previous map used for another.
void name_new_groups(std::vector<HostGroup>& groups, const RailMap* previous) {
  std::set<std::string> taken;
  if (previous != nullptr) {
    for (const Group& group : previous->groups) taken.insert(group.name);
  }
  std::size_t number = 0;
  for (HostGroup& group : groups) {
    while (group.name.empty()) {
      std::string name = "group" + std::to_string(++number);
      if (!taken.contains(name)) group.name = std::move(name);
    }
  }
}

// Whether the hops between groups follow from their pods alone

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
  }
  std::vector<IdSet> cores;
  for (const auto& [pod, spines] : spines_in_pod) {
    if (!all_pairs_meet(spines)) return false;
    for (const IdSet& distinct : std::set<IdSet>(spines.begin(), spines.end())) {
      cores.push_back(cores_above(survey, distinct));
    }
  }
  return spines_in_pod.size() == 1 || all_pairs_meet(std::move(cores));
}

/// A cable from this switch to one of its tier in another block, which the pods do not show.
bool has_short_cut(const Survey& survey, std::uint32_t own) {
  const Tiers& tiers = survey.tiers;
  return std::ranges::any_of(survey.wiring[own].bundles, [&](const Bundle& bundle) {
    return tiers.of[bundle.peer] == tiers.of[own] && tiers.block[bundle.peer] != tiers.block[own];
  });
}

bool breaks_hierarchy(const Survey& survey, std::uint32_t leaf) {
  if (leaf == kNone) return false;
  const Shape shape = survey.tiers.form[leaf].shape;
  if (shape != Shape::Irregular) return shape != Shape::FatTree;
  const auto leads_aside = [&](std::uint32_t own) { return has_short_cut(survey, own); };
  return leads_aside(leaf) ||
         std::ranges::any_of(survey.tiers.above(survey.wiring, leaf), leads_aside);
}

}  // namespace

void find_groups(Survey& survey) {
  find_cohorts(survey);
  const std::vector<std::uint32_t> widths = leaf_widths(survey);
  survey.tiers = measure_tiers(survey.wiring, leaves_by_fabric(survey, widths), widths);
}

std::vector<std::uint32_t> home_groups(const Survey& survey) {
  std::vector<Tally<std::uint32_t>> users(survey.wiring.size());
  for (std::uint32_t g = 0; g < survey.groups.size(); ++g) {
    for (const std::uint32_t host : survey.groups[g].hosts) {
      for (const HostPort& port : survey.hosts[host].ports) {
        if (port.leaf != kNone) users[port.leaf].add(g);
      }
    }
  }
  std::vector<std::uint32_t> homes;
  homes.reserve(users.size());
  for (const auto& votes : users) homes.push_back(votes.winner(kNone));
  return homes;
}

void arrange_groups(Survey& survey, const RailMap* previous) {
  Labels islands = label_islands(survey);
  Labels pods = label_pods(survey, islands);
  const Labels old_groups = previous_groups(survey);
  label_as_before(islands, old_groups, previous, &Group::island);
  label_as_before(pods, old_groups, previous, &Group::pod);
  for (std::size_t g = 0; g < survey.groups.size(); ++g) {
    survey.groups[g].island = islands[g];
    survey.groups[g].pod = pods[g];
  }
  if (previous != nullptr) keep_group_names(survey, old_groups, *previous);
  sort_groups(survey.groups);
  name_new_groups(survey.groups, previous);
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
