// Voting and clustering, which let inference see the design through a few faults.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <span>
#include <vector>

namespace railyard::inference {

/// Stands for no position in a vector.
inline constexpr std::uint32_t kNone = std::numeric_limits<std::uint32_t>::max();

/// More than half.
constexpr bool is_most(std::size_t part, std::size_t whole) { return 2 * part > whole; }

/// Sorted, without repeats.
using IdSet = std::vector<std::uint32_t>;

IdSet to_id_set(std::vector<std::uint32_t> ids);

bool contains(const IdSet& set, std::uint32_t id);

template <typename Key>
class Tally {
 public:
  void add(const Key& key, std::size_t votes = 1) {
    votes_[key] += votes;
    total_ += votes;
  }
  std::size_t total() const { return total_; }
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

class DisjointSets {
 public:
  explicit DisjointSets(std::size_t size);
  /// The least member of the set.
  std::uint32_t find(std::uint32_t member);
  void join(std::uint32_t a, std::uint32_t b);

 private:
  std::vector<std::uint32_t> parents_;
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

/// Every two of the sets have a member in common.
bool all_pairs_meet(std::vector<IdSet> sets);

}  // namespace railyard::inference
