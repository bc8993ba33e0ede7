// How many nodes to take from each cell, by whichever search suits the fabric.
#pragma once

#include <span>
#include <vector>

#include "topo/place/geometry.h"
#include "topo/place/graph_search.h"
#include "topo/place/tree_search.h"

namespace railyard::placing {

/// The hops over all pairs of the nodes taken, summed over `rails`. `pools` are in cell order and
/// none has a `take` of 0.
std::int64_t total_hops(const Geometry& geometry, std::span<const Pool> pools, RailMask rails);

/// total_hops as a mean for each pair and rail.
double mean_hops(std::int64_t total, std::uint32_t nodes, RailMask rails);

/// Calls `action` with the pools of each island that has all the forced nodes and `count` in all.
template <typename Action>
void for_each_island(const Geometry& geometry, std::span<Pool> pools, std::uint32_t count,
                     Action action) {
  const std::span<const Cell> cells = geometry.cells();
  std::uint32_t forced = 0;
  for (const Pool& pool : pools) forced += pool.least;
  for (auto begin = pools.begin(), end = begin; begin != pools.end(); begin = end) {
    Pool all;
    for (; end != pools.end() && cells[end->cell].island == cells[begin->cell].island; ++end) {
      all.least += end->least;
      all.most += end->most;
    }
    if (all.least == forced && forced <= count && all.most >= count) action(std::span(begin, end));
  }
}

class PoolSearch {
 public:
  explicit PoolSearch(const Geometry& geometry);

  /// `pools` are in cell order, on one island, and their totals of `least` and `most` enclose
  /// `count`. Sets their `take`, and returns total_hops.
  std::int64_t solve(std::span<Pool> pools, std::uint32_t count, RailMask rails);

  /// The least pair hops of `count` nodes on the empty cluster. Remembered after the first call.
  double ideal(std::uint32_t count);

  /// The same among `permitted`, with all of `required` and whole segments from each group.
  /// Infinite where there are no such nodes.
  double ideal_among(std::span<const NodeId> permitted, std::span<const NodeId> required,
                     std::uint32_t count, std::uint32_t segment);

  /// A pool for each group that has any of `permitted`, in segments. Valid until the next call.
  std::span<Pool> idle_groups(std::span<const NodeId> permitted, std::span<const NodeId> required,
                              std::uint32_t segment);

  /// Of all calls so far.
  Work work() const { return work_; }

 private:
  bool is_miscabled(const Pool& pool, RailMask rails) const;
  bool solve_by_group(std::span<Pool> pools, std::uint32_t count, RailMask avoided);
  std::int64_t solve_with_faults(std::span<Pool> pools, std::uint32_t count, RailMask rails);
  std::int64_t hops_taken(std::span<const Pool> pools, RailMask rails);
  double least_on_any_island(std::span<Pool> groups, std::uint32_t count, std::uint32_t segment);

  const Geometry* geometry_;
  TreeSearch tree_;
  GraphSearch graph_;
  Work work_ = 0;
  std::vector<Pool> groups_;
  std::vector<Pool> taken_;
  std::vector<Pool> trial_;
  /// One pool for each group, with all its nodes.
  std::vector<Pool> empty_cluster_;
  /// By cell, the position of its group in `empty_cluster_`.
  std::vector<std::uint32_t> group_of_cell_;
  /// Negative until known.
  std::vector<double> ideals_;
};

}  // namespace railyard::placing
