// Whether the hops between groups follow from their pods alone.

#include <algorithm>
#include <map>
#include <set>

#include "topo/infer/survey.h"

namespace railyard::inference {
namespace {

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
