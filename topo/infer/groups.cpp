#include <algorithm>
#include <set>

#include "topo/infer/compute.h"
#include "topo/infer/survey.h"

namespace railyard::inference {
namespace {

/// Every switch with a node on it, but for a spine that got a stray cable.
IdSet find_leaves(const Survey& survey) {
  std::vector<bool> usual(survey.wiring.size());
  std::vector<bool> used(survey.wiring.size());
  for (const HostGroup& group : survey.groups) {
    for (const std::uint32_t leaf : group.pattern) usual[leaf] = true;
  }
  for (const Host& host : survey.hosts) {
    for (const HostPort& port : host.ports) used[port.leaf] = true;
  }
  const auto is_usual = [&](const Bundle& bundle) { return usual[bundle.peer]; };
  IdSet leaves;
  for (std::uint32_t i = 0; i < survey.wiring.size(); ++i) {
    if (usual[i] || (used[i] && std::ranges::count_if(survey.wiring[i].bundles, is_usual) < 2)) {
      leaves.push_back(i);
    }
  }
  return leaves;
}

/// A label for each group, or kNone where none of its leaves is on the fabric.
using Labels = std::vector<std::uint32_t>;

Labels label_islands(const Survey& survey) {
  DisjointSets joined(survey.wiring.size());
  Labels islands;
  for (const HostGroup& group : survey.groups) {
    std::uint32_t first = kNone;
    for (const std::uint32_t leaf : group.leaves) {
      if (!survey.wiring.is_present(leaf)) continue;
      if (first == kNone) first = survey.wiring[leaf].subnet;
      joined.join(first, survey.wiring[leaf].subnet);
    }
    islands.push_back(first);
  }
  for (std::uint32_t& island : islands) {
    if (island != kNone) island = joined.find(island);
  }
  return islands;
}

/// Groups with no spines form one pod in each island.
Labels label_pods(const Survey& survey, const Labels& islands) {
  std::vector<IdSet> blocks;
  for (std::size_t g = 0; g < survey.groups.size(); ++g) {
    std::vector<std::uint32_t> own;
    for (const std::uint32_t leaf : survey.groups[g].leaves) {
      if (leaf != kNone && survey.tiers.block[leaf] != kNone) {
        own.push_back(survey.tiers.block[leaf]);
      }
    }
    if (own.empty() && islands[g] != kNone) own.push_back(survey.wiring.size() + islands[g]);
    blocks.push_back(to_id_set(std::move(own)));
  }
  return cluster_by_overlap(blocks).labels;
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

/// The cores that these spines reach.
IdSet cores_above(const Survey& survey, const IdSet& spines) {
  std::vector<std::uint32_t> cores;
  for (const std::uint32_t spine : spines) {
    const IdSet above = survey.tiers.above(survey.wiring, spine);
    cores.insert(cores.end(), above.begin(), above.end());
  }
  return to_id_set(std::move(cores));
}

bool is_hierarchical_on(const Survey& survey, std::uint32_t rail) {
  std::map<std::uint32_t, std::vector<IdSet>> spines_in_pod;
  std::map<std::uint32_t, std::uint32_t> island_of_pod;
  std::map<std::uint32_t, std::uint32_t> pod_of_block;
  std::set<std::uint32_t> leaves;
  for (const HostGroup& group : survey.groups) {
    const std::uint32_t leaf = group.leaves[rail];
    if (!survey.wiring.is_present(leaf)) continue;
    if (!leaves.insert(leaf).second) return false;
    const std::uint32_t block = survey.tiers.block[leaf];
    if (block != kNone && pod_of_block.try_emplace(block, group.pod).first->second != group.pod) {
      return false;
    }
    spines_in_pod[group.pod].push_back(survey.tiers.above(survey.wiring, leaf));
    island_of_pod[group.pod] = group.island;
  }
  std::map<std::uint32_t, std::vector<IdSet>> cores_in_island;
  Tally<std::uint32_t> pods_in_island;
  for (const auto& [pod, spines] : spines_in_pod) {
    if (!all_pairs_meet(spines)) return false;
    pods_in_island.add(island_of_pod[pod]);
    for (const IdSet& distinct : std::set<IdSet>(spines.begin(), spines.end())) {
      cores_in_island[island_of_pod[pod]].push_back(cores_above(survey, distinct));
    }
  }
  return std::ranges::all_of(pods_in_island.votes(), [&](const auto& island) {
    return island.second == 1 || all_pairs_meet(std::move(cores_in_island[island.first]));
  });
}

}  // namespace

void find_groups(Survey& survey) {
  Clusters clusters = cluster_by_overlap(leaf_sets(survey.hosts));
  std::vector<std::uint32_t> group_of(clusters.patterns.size(), kNone);
  for (std::uint32_t host = 0; host < survey.hosts.size(); ++host) {
    const std::uint32_t label = clusters.labels[host];
    if (group_of[label] == kNone) {
      group_of[label] = static_cast<std::uint32_t>(survey.groups.size());
      survey.groups.push_back({.pattern = std::move(clusters.patterns[label])});
    }
    survey.groups[group_of[label]].hosts.push_back(host);
  }
  survey.tiers = measure_tiers(survey.wiring, find_leaves(survey));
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

bool is_hierarchical(const Survey& survey) {
  if (survey.tiers.shape == Shape::DragonflyPlus || survey.tiers.shape == Shape::Torus) {
    return false;
  }
  // Cables between leaves are short cuts that the pods do not show.
  for (std::uint32_t i = 0; i < survey.wiring.size(); ++i) {
    for (const Bundle& bundle : survey.wiring[i].bundles) {
      const std::uint8_t tier = survey.tiers.of[i];
      if (survey.tiers.shape == Shape::Irregular && (tier == 1 || tier == 2) &&
          survey.tiers.of[bundle.peer] == tier &&
          survey.tiers.block[i] != survey.tiers.block[bundle.peer]) {
        return false;
      }
    }
  }
  for (std::uint32_t rail = 0; rail < survey.rails; ++rail) {
    if (!is_hierarchical_on(survey, rail)) return false;
  }
  return true;
}

}  // namespace railyard::inference
