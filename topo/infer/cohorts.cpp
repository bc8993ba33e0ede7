// Which of the wider nodes' rails the nodes of a narrower type are on.

#include <algorithm>
#include <array>
#include <functional>
#include <map>

#include "topo/infer/survey.h"

namespace railyard::inference {
namespace {

class CohortMerger {
 public:
  CohortMerger(Survey& survey, std::uint32_t positions)
      : survey_(survey), positions_(positions), owner_(survey.wiring.size(), kNone) {}

  /// Takes the cohorts widest first.
  void add(HostGroup cohort) {
    for (; learned_ < groups_.size() && groups_[learned_].width > cohort.width; ++learned_)
      learn(learned_);
    HostGroup* host_group = sole_owner(cohort);
    renumber(survey_, cohort, numbers_for(cohort, host_group), positions_);
    if (host_group != nullptr) return absorb(*host_group, cohort);
    cohort.guest = cohort.guest || std::ranges::any_of(cohort.leaves, [&](std::uint32_t leaf) {
                     return leaf != kNone && owner_[leaf] != kNone;
                   });
    groups_.push_back(std::move(cohort));
  }

  std::vector<HostGroup> finish() && {
    for (HostGroup& group : groups_) std::ranges::sort(group.hosts);
    std::ranges::sort(groups_, {}, [](const HostGroup& group) { return group.hosts.front(); });
    return std::move(groups_);
  }

 private:
  void learn(std::uint32_t position) {
    const HostGroup& group = groups_[position];
    for (std::uint32_t at = 0; at < positions_ && !group.guest; ++at) {
      const std::uint32_t leaf = group.leaves[at];
      if (leaf == kNone) continue;
      if (owner_[leaf] == kNone) owner_[leaf] = position;
      for (const bool by_subnet : {false, true}) {
        positions_of_sign_[by_subnet][{rail_sign(survey_, leaf, by_subnet), group.planes}].add(at);
      }
    }
  }

  /// The wider group that has all of the cohort's leaves, or null.
  HostGroup* sole_owner(const HostGroup& cohort) {
    std::vector<std::uint32_t> owners;
    for (const std::uint32_t leaf : cohort.leaves) {
      if (leaf != kNone) owners.push_back(owner_[leaf]);
    }
    owners = to_id_set(std::move(owners));
    return owners.size() == 1 && owners.front() != kNone ? &groups_[owners.front()] : nullptr;
  }

  /// The position that the leaf has for wider nodes, or that all leaves with its subnet or spines
  /// do.
  std::uint32_t wish_for(std::uint32_t leaf, std::uint32_t planes,
                         const std::vector<std::uint32_t>& taken) const {
    if (leaf == kNone) return kNone;
    for (std::uint32_t at = 0; owner_[leaf] != kNone && at < positions_; ++at) {
      if (groups_[owner_[leaf]].leaves[at] == leaf && std::ranges::count(taken, at) == 0) return at;
    }
    for (const bool by_subnet : {true, false}) {
      const std::uint32_t sign = rail_sign(survey_, leaf, by_subnet);
      const auto found = positions_of_sign_[by_subnet].find({sign, planes});
      if (sign == kNone || found == positions_of_sign_[by_subnet].end()) continue;
      const std::uint32_t at = found->second.winner();
      if (found->second.votes().size() == 1 && std::ranges::count(taken, at) == 0) return at;
    }
    return kNone;
  }

  std::vector<std::uint32_t> numbers_for(const HostGroup& cohort,
                                         const HostGroup* host_group) const {
    std::vector<std::uint32_t> numbers;
    numbers.reserve(cohort.leaves.size());
    for (const std::uint32_t leaf : cohort.leaves)
      numbers.push_back(wish_for(leaf, cohort.planes, numbers));
    const auto is_free = [&](std::uint32_t at) { return std::ranges::count(numbers, at) == 0; };
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      // A leaf that is missing for the cohort is missing for the wider nodes too.
      for (std::uint32_t at = 0; host_group != nullptr && at < host_group->width; ++at) {
        if (numbers[i] == kNone && host_group->leaves[at] == kNone && is_free(at)) numbers[i] = at;
      }
      for (std::uint32_t at = 0; numbers[i] == kNone; ++at) {
        if (is_free(at)) numbers[i] = at;
      }
    }
    return numbers;
  }

  void absorb(HostGroup& group, const HostGroup& cohort) {
    for (const std::uint32_t position : cohort.hosts) {
      Host& host = survey_.hosts[position];
      group.hosts.push_back(position);
      // Only GPU nodes, and enough of them, set a norm for which of the group's leaves they use.
      if (host.has_gpus() && cohort.hosts.size() > 2) continue;
      for (HostPort& port : host.ports) {
        const std::uint32_t at = std::ranges::find(group.leaves, port.leaf) - group.leaves.begin();
        const bool moves = port.leaf != kNone && port.leaf != group.leaves[port.position];
        if (moves && at < positions_ && host.port_at(at) == nullptr) port.position = at;
      }
      std::ranges::sort(host.ports, {}, &HostPort::position);
    }
  }

  Survey& survey_;
  std::uint32_t positions_;
  std::vector<HostGroup> groups_;
  /// The members below describe so many of the groups: those wider than the cohort at hand.
  std::uint32_t learned_ = 0;
  std::vector<std::uint32_t> owner_;
  /// For blocks and for subnets, by rail_sign and number of planes.
  std::array<std::map<std::pair<std::uint32_t, std::uint32_t>, Tally<std::uint32_t>>, 2>
      positions_of_sign_;
};

}  // namespace

void merge_cohorts(Survey& survey) {
  std::ranges::stable_sort(survey.groups, std::greater{}, &HostGroup::width);
  CohortMerger merger(survey, survey.groups.front().width);
  for (HostGroup& cohort : survey.groups) merger.add(std::move(cohort));
  survey.groups = std::move(merger).finish();
}

}  // namespace railyard::inference
