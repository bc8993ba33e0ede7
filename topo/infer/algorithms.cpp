#include "topo/infer/algorithms.h"

#include <numeric>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <utility>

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
  if (!is_half_or_more(shared, set.members->size())) return false;
  const bool rare =
      set.holders.size() == 1 || kRareFactor * set.holders.size() <= pattern.holders.size();
  return is_most(shared, set.members->size()) || rare || shared == pattern.members->size();
}

MatchCost add_cost(MatchCost a, const MatchCost& b, std::int64_t sign) {
  for (std::size_t term = 0; term < a.size(); ++term) a[term] += sign * b[term];
  return a;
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

bool are_distinct(const std::vector<std::uint32_t>& ids) {
  const IdSet distinct = to_id_set(ids);
  return distinct.size() == ids.size() && !contains(distinct, kNone);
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
    if (label == kNone || !belongs_with(set, *founders[label], shared.count(label))) {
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

// The Hungarian method: rows join one by one, each along the cheapest alternating path.
std::vector<std::uint32_t> cheapest_matching(const std::vector<std::vector<MatchCost>>& costs) {
  if (costs.empty()) return {};
  const std::size_t columns = costs.front().size();
  std::vector<MatchCost> row_price(costs.size());
  // Each path starts at one further column, which holds the new row.
  std::vector<MatchCost> column_price(columns + 1);
  std::vector<std::uint32_t> row_at(columns + 1, kNone);
  std::vector<MatchCost> slack;
  std::vector<std::size_t> previous(columns);
  std::vector<bool> reached;
  for (std::uint32_t added = 0; added < costs.size(); ++added) {
    slack.assign(columns, {std::numeric_limits<std::int64_t>::max()});
    reached.assign(columns + 1, false);
    std::size_t end = columns;
    for (row_at[end] = added; row_at[end] != kNone;) {
      const std::size_t from = std::exchange(end, kNone);
      const std::uint32_t row = row_at[from];
      reached[from] = true;
      for (std::size_t at = 0; at < columns; ++at) {
        if (reached[at]) continue;
        const MatchCost reduced =
            add_cost(add_cost(costs[row][at], row_price[row], -1), column_price[at], -1);
        if (reduced < slack[at]) std::tie(slack[at], previous[at]) = std::pair(reduced, from);
        if (end == kNone || slack[at] < slack[end]) end = at;
      }
      const MatchCost step = slack[end];
      for (std::size_t at = 0; at <= columns; ++at) {
        if (reached[at]) row_price[row_at[at]] = add_cost(row_price[row_at[at]], step, 1);
        MatchCost& lowered = reached[at] ? column_price[at] : slack[at];
        lowered = add_cost(lowered, step, -1);
      }
    }
    for (; end != columns; end = previous[end]) row_at[end] = row_at[previous[end]];
  }
  std::vector<std::uint32_t> matched(costs.size());
  for (std::uint32_t at = 0; at < columns; ++at) {
    if (row_at[at] != kNone) matched[row_at[at]] = at;
  }
  return matched;
}

}  // namespace railyard::inference
