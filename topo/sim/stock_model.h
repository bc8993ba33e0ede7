// Models of stock Slurm's choices, for replays. They are not Slurm's code.
#pragma once

#include <span>
#include <vector>

#include "topo/place/cost.h"
#include "topo/place/request.h"

namespace railyard {

/// A leaf or block of Slurm's topology.
struct StockLeaf {
  std::vector<NodeId> nodes;
  std::uint32_t pod = 0;
  std::uint32_t island = 0;
};

/// Both know nothing of rails or health, and take each node's lowest free GPUs. They read a
/// request's `min_nodes` and `gpus_per_node`, and give nodes and GPUs, or nothing when the job
/// cannot start.
class StockModel {
 public:
  /// `states` are by NodeId. Without `leaves`, the map's groups stand for them. A node in no leaf
  /// gets no job.
  StockModel(const RailMap& map, std::vector<StockLeaf> leaves, std::span<const NodeState> states);

  /// Call this whenever a node's state changes.
  void update(NodeId node, const NodeState& state);

  /// select/cons_tres with topology/tree: a best fit to leaves
  /// near each other, and each leaf's first nodes.
  std::optional<Placement> place_tree(const Request& request) const;

  /// topology/block with a block for each leaf, and their commonest size as BlockSizes:
  /// a job waits until it fits in the fewest blocks that could hold it.
  std::optional<Placement> place_block(const Request& request) const;

 private:
  class Filling;

  std::optional<Placement> on_any_island(const Request& request, bool (Filling::*fill)()) const;

  std::vector<StockLeaf> leaves_;
  /// By NodeId.
  std::vector<std::optional<std::uint32_t>> leaf_of_;
  std::vector<std::uint32_t> islands_;
  std::uint32_t pods_ = 0;
  std::uint32_t block_size_ = 1;
  std::vector<NodeState> states_;
  /// By a number of GPUs and then by leaf, the usable nodes that have at least so many free.
  std::vector<std::vector<std::uint32_t>> open_;
};

}  // namespace railyard
