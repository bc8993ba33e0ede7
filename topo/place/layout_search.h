// How many nodes a job with a parallel layout takes from each group.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "topo/model/parallel_layout.h"
#include "topo/place/pool_search.h"

namespace railyard::placing {

/// The least Cost::spread of the nodes taken, in blocks of `block`. `pools` are in cell order.
double least_spread(const Geometry& geometry, std::span<const Pool> pools, std::uint32_t block);

/// A block is the nodes of one group of the heaviest axis, of the two heaviest together, and so on.
///
/// Where no pool has a `least`, the result has as many of the smallest blocks inside one group as
/// any choice has, and as many inside one pod. The two never conflict, because a whole block that
/// leaves a pod takes just one from the number that the pod holds. The rest is greedy.
class LayoutSearch {
 public:
  LayoutSearch(const Geometry& geometry, PoolSearch& search);

  /// As PoolSearch::solve, with one pool for each group. They and `count` are in segments.
  std::int64_t solve(std::span<Pool> groups, std::uint32_t count, std::uint32_t segment,
                     const NodeGrid& grid, RailMask rails);

  struct Ideal {
    double spread = 0;
    double pair_hops = 0;
    /// In nodes, and valid until the next call. Empty where the job does not fit.
    std::span<const Pool> groups;
  };
  /// What `solve` gives a job of `count` nodes on the best island, were `permitted` idle.
  Ideal ideal(std::span<const NodeId> permitted, std::span<const NodeId> required,
              std::uint32_t count, std::uint32_t segment, const NodeGrid& grid);

 private:
  struct Pod {
    /// Those with the most to spare first.
    std::span<Pool*> pools;
    std::uint32_t least = 0;
    std::uint32_t spare = 0;
    /// What its next whole block still needs, and from how many groups.
    std::uint32_t need = 0;
    std::uint32_t pieces = 0;
  };

  bool count_in_blocks(std::uint32_t block, std::uint32_t count);
  void fill_groups(std::uint32_t block);
  void fill_pods(std::uint32_t block);
  static void survey(Pod& pod, std::uint32_t block);
  void require(Pool& pool, std::uint32_t more);

  const Geometry* geometry_;
  PoolSearch* search_;
  /// The groups, counted in the largest blocks that can all be whole.
  std::vector<Pool> units_;
  /// The job's units beyond the sum of their `least`.
  std::uint32_t open_ = 0;
  std::vector<Pool*> sorted_;
  std::vector<Pod> pods_;
  std::vector<Pool> idle_;
  std::vector<Pool> best_;
};

}  // namespace railyard::placing
