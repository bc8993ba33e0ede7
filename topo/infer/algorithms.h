// Voting, clustering and matching, which let inference see the design through a few faults.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <span>
#include <vector>

namespace railyard::inference {

/// Stands for no position in a vector.
inline constexpr std::uint32_t kNone = std::numeric_limits<std::uint32_t>::max();

/// More than half.
constexpr bool is_most(std::size_t part, std::size_t whole) { return 2 * part > whole; }
constexpr bool is_half_or_more(std::size_t part, std::size_t whole) { return 2 * part >= whole; }

/// The map's value for that key, or else an empty one.
template <typename Map>
const typename Map::mapped_type& value_or_empty(const Map& map, const typename Map::key_type& key) {
  static const typename Map::mapped_type empty{};
  const auto found = map.find(key);
  return found == map.end() ? empty : found->second;
}

/// What `make` gives for each of the items, in their order.
template <typename Items, typename Make>
auto collect(const Items& items, const Make& make) {
  std::vector<std::decay_t<decltype(std::invoke(make, *items.begin()))>> all;
  all.reserve(items.size());
  for (const auto& item : items) all.push_back(std::invoke(make, item));
  return all;
}

/// Sorted, without repeats.
using IdSet = std::vector<std::uint32_t>;

IdSet to_id_set(std::vector<std::uint32_t> ids);

bool contains(const IdSet& set, std::uint32_t id);

/// Whether no id stands twice, and none is kNone.
bool are_distinct(const std::vector<std::uint32_t>& ids);

template <typename Key>
class Tally {
 public:
  void add(const Key& key, std::size_t votes = 1) {
    votes_[key] += votes;
    total_ += votes;
  }
  std::size_t total() const { return total_; }
  std::size_t count(const Key& key) const { return value_or_empty(votes_, key); }
  const std::map<Key, std::size_t>& votes() const { return votes_; }

  /// The key with the most votes, and the greatest of those that tie; `otherwise` without votes.
  Key winner(Key otherwise = {}) const {
    std::size_t most = 0;
    for (const auto& [key, count] : votes_) {
      if (count < most) continue;
      most = count;
      otherwise = key;
    }
    return otherwise;
  }

 private:
  std::map<Key, std::size_t> votes_;
  std::size_t total_ = 0;
};

struct Clusters {
  /// For each of the given sets, a position in `patterns`; kNone for an empty set.
  std::vector<std::uint32_t> labels;
  /// The commonest set of each cluster.
  std::vector<IdSet> patterns;
};

/// Puts each set with a commoner one that has most of its members. Half is enough for a rare set.
/// Where `ranks` gives each set one, a higher rank counts for more than being common.
Clusters cluster_by_overlap(std::span<const IdSet> sets, std::span<const std::uint32_t> ranks = {});

/// Sums are compared term by term, so that no amount of a later term outweighs an earlier one.
using MatchCost = std::array<std::int64_t, 4>;

/// A column of its own for each row, at the least total of costs[row][column]. There must be at
/// least as many columns as rows.
std::vector<std::uint32_t> cheapest_matching(const std::vector<std::vector<MatchCost>>& costs);

}  // namespace railyard::inference
