// Jobs with a parallel layout: which nodes they take, and in which order.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "topo/model/parallel_layout.h"
#include "topo/place/cost.h"
#include "topo/place/geometry.h"
#include "topo/place/pool_search.h"

namespace railyard::placing {

// How many nodes a job with a parallel layout takes from each group.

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

// Which of a job's nodes gets which place in its parallel layout.

/// Packs nodes into the heaviest axis's groups, those into blocks for the next axis, and so on.
/// At each stage as many as can lie in one group do, and then as many as can in one pod. For a job
/// that is in NVLink domains, those take the place of the groups.
class LayoutOrder {
 public:
  LayoutOrder(const RailMap& map, const Geometry& geometry);

  /// `placement` comes in ring order, and leaves in the order of `grid` with its `spread` set.
  /// The node at position `first` gets rank 0. In domains, the axes that lie within
  /// `segment` consecutive ranks count as the heaviest.
  void arrange(const NodeGrid& grid, std::uint32_t segment, std::uint32_t first,
               Placement& placement);

 private:
  static constexpr std::uint32_t kSeveral = UINT32_MAX;

  /// Consecutive entries of `order_`. Pods and groups are numbered as the ring reaches them,
  /// and a unit that is in one group is in one pod.
  struct Unit {
    std::uint32_t pod = 0;
    std::uint32_t group = 0;
    std::uint32_t begin = 0;
    auto operator<=>(const Unit&) const = default;  // NOLINT(modernize-use-nullptr)
  };
  using Piece = std::span<const Unit>;

  static Unit joined(Piece units, std::uint32_t begin);
  void turn_to(std::uint32_t first, Placement& placement) const;
  void list_nodes(const Placement& placement);
  void join_best(std::uint32_t count);
  void pack(Piece units, std::uint32_t Unit::*place, std::uint32_t count, std::vector<Unit>& rest);
  void move_to_block(Piece& piece, std::size_t count);

  const RailMap* map_;
  const Geometry* geometry_;
  std::vector<std::uint32_t> pod_numbers_;
  std::vector<std::uint32_t> group_numbers_;
  /// Positions in the placement, with the heaviest axis varying fastest.
  std::vector<std::uint32_t> order_;
  std::vector<std::uint32_t> next_order_;
  std::vector<Unit> nodes_;
  std::vector<Unit> units_;
  /// The units of the next blocks, block by block, and those that no one pod has a block for.
  std::vector<Unit> packed_;
  std::vector<Unit> stray_;
  std::vector<Piece> pieces_;
  Placement given_;
};

}  // namespace railyard::placing
