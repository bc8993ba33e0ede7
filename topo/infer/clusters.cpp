#include "topo/infer/clusters.h"

#include <algorithm>
#include <numeric>
#include <string_view>
#include <tuple>
#include <unordered_map>

namespace railyard::inference {
namespace {

/// Keeps the work linear where one member is in very many patterns.
constexpr std::size_t kMostPatternsPerMember = 8;
/// A set that is so many times rarer than a pattern is more likely a damaged form of it than a
/// design.
constexpr std::size_t kRareFactor = 4;

struct DistinctSet {
  const IdSet* members;
  std::vector<std::uint32_t> holders;
  std::uint32_t rank = 0;
};

/// By falling rank; then commonest first, then largest.
std::vector<DistinctSet> distinct_sets(std::span<const IdSet> sets,
                                       std::span<const std::uint32_t> ranks) {
  std::vector<DistinctSet> distinct;
  std::unordered_map<std::string_view, std::size_t> seen;
  for (std::uint32_t i = 0; i < sets.size(); ++i) {
    if (sets[i].empty()) continue;
    const std::string_view bytes(reinterpret_cast<const char*>(sets[i].data()),
                                 sets[i].size() * sizeof(std::uint32_t));
    const auto [entry, added] = seen.try_emplace(bytes, distinct.size());
    if (added) distinct.push_back({&sets[i], {}});
    DistinctSet& set = distinct[entry->second];
    set.holders.push_back(i);
    if (!ranks.empty()) set.rank = std::max(set.rank, ranks[i]);
  }
  std::ranges::stable_sort(distinct, std::greater{}, [](const DistinctSet& set) {
    return std::tuple(set.rank, set.holders.size(), set.members->size());
  });
  return distinct;
}

bool belongs_with(const DistinctSet& set, const DistinctSet& pattern, std::size_t shared) {
  if (2 * shared != set.members->size()) return 2 * shared > set.members->size();
  const bool rare =
      set.holders.size() == 1 || kRareFactor * set.holders.size() <= pattern.holders.size();
  return rare || shared == pattern.members->size();
}

}  // namespace

IdSet to_id_set(std::vector<std::uint32_t> ids) {
  std::sort(ids.begin(), ids.end());
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  return ids;
}

bool contains(const IdSet& set, std::uint32_t id) {
  return std::binary_search(set.begin(), set.end(), id);
}

DisjointSets::DisjointSets(std::size_t size) : parents_(size) {
  std::iota(parents_.begin(), parents_.end(), 0);
}

std::uint32_t DisjointSets::find(std::uint32_t member) {
  while (parents_[member] != member) member = parents_[member] = parents_[parents_[member]];
  return member;
}

void DisjointSets::join(std::uint32_t a, std::uint32_t b) {
  a = find(a);
  b = find(b);
  parents_[std::max(a, b)] = std::min(a, b);
}

Clusters cluster_by_overlap(std::span<const IdSet> sets, std::span<const std::uint32_t> ranks) {
  Clusters clusters{.labels = std::vector<std::uint32_t>(sets.size(), kNone)};
  const std::vector<DistinctSet> distinct = distinct_sets(sets, ranks);
  std::vector<const DistinctSet*> founders;
  std::unordered_map<std::uint32_t, std::vector<std::uint32_t>> patterns_with;
  for (const DistinctSet& set : distinct) {
    Tally<std::uint32_t> shared;
    for (const std::uint32_t member : *set.members) {
      for (const std::uint32_t pattern : patterns_with[member]) shared.add(pattern);
    }
    std::uint32_t label = shared.winner(kNone);
    if (label == kNone || !belongs_with(set, *founders[label], shared.votes().at(label))) {
      label = static_cast<std::uint32_t>(founders.size());
      founders.push_back(&set);
      clusters.patterns.push_back(*set.members);
      for (const std::uint32_t member : *set.members) {
        auto& patterns = patterns_with[member];
        if (patterns.size() < kMostPatternsPerMember) patterns.push_back(label);
      }
    }
    for (const std::uint32_t holder : set.holders) clusters.labels[holder] = label;
  }
  return clusters;
}

bool all_pairs_meet(std::vector<IdSet> sets) {
  if (sets.size() < 2) return true;
  std::sort(sets.begin(), sets.end());
  sets.erase(std::unique(sets.begin(), sets.end()), sets.end());
  std::vector<std::uint32_t> all;
  for (const IdSet& set : sets) all.insert(all.end(), set.begin(), set.end());
  const std::size_t members = to_id_set(std::move(all)).size();
  for (const IdSet& a : sets) {
    // Two sets that each hold over half of all members must meet.
    if (2 * a.size() > members) continue;
    for (const IdSet& b : sets) {
      if (std::ranges::none_of(a, [&](std::uint32_t id) { return contains(b, id); })) return false;
    }
  }
  return true;
}

}  // namespace railyard::inference
