// Models of stock Slurm's choices, for replays. They are not Slurm's code.
#pragma once

#include <span>
#include <vector>

#include "topo/place/cost.h"
#include "topo/place/request.h"

namespace railyard {

/// Both know nothing of rails or health, and take each node's lowest free GPUs. They read a
/// request's `min_nodes` and `gpus_per_node`, and give nodes and GPUs, or nothing when the job
/// cannot start.
class StockModel {
 public:
  /// `map` must outlive the model. `states` are by NodeId.
  StockModel(const RailMap& map, std::span<const NodeState> states);

  /// Call this whenever a node's state changes.
  void update(NodeId node, const NodeState& state);

  /// select/cons_tres with topology/tree, given one leaf for each group: a best fit to leaves
  /// near each other, and each leaf's first nodes.
  std::optional<Placement> place_tree(const Request& request) const;

  /// topology/block with one block for each group, and the commonest group's size as BlockSizes:
  /// a job waits until it fits in the fewest blocks that could hold it.
  std::optional<Placement> place_block(const Request& request) const;

 private:
  class Filling;

  std::optional<Placement> on_any_island(const Request& request, bool (Filling::*fill)()) const;

  const RailMap* map_;
  std::vector<std::uint32_t> islands_;
  std::uint32_t pods_ = 0;
  std::uint32_t block_size_ = 1;
  std::vector<NodeState> states_;
  /// By a number of GPUs and then by group, the usable nodes that have at least so many free.
  std::vector<std::vector<std::uint32_t>> open_;
};

}  // namespace railyard
