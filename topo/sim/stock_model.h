// Models of stock Slurm's choices, for replays. They are not Slurm's code.
#pragma once

#include <span>
#include <vector>

#include "topo/place/cost.h"
#include "topo/place/request.h"

namespace railyard {

/// Both know nothing of rails or health, and take each node's lowest free GPUs. They read a
/// request's `min_nodes` and `gpus_per_node`, set `out.nodes` and `out.gpus`, and return false when
/// the job cannot start.
class StockModel {
 public:
  /// `map` must outlive the model. `states` are by NodeId.
  StockModel(const RailMap& map, std::span<const NodeState> states);

  /// Call this whenever a node's state changes.
  void update(NodeId node, const NodeState& state);

  /// select/cons_tres with topology/tree, given one leaf for each group: a best fit to leaves
  /// near each other, and each leaf's first nodes.
  bool place_tree(const Request& request, Placement& out);

  /// topology/block with one block for each group, and the commonest group's size as BlockSizes:
  /// a job waits until it fits in the fewest blocks that could hold it.
  bool place_block(const Request& request, Placement& out);

 private:
  /// A group's nodes that the job may still take.
  struct Leaf {
    std::uint32_t open = 0;
    std::uint32_t distance = 0;
    bool used = false;
  };

  bool survey(std::uint32_t island);
  bool fill_tree(std::uint32_t island);
  bool fill_blocks(std::uint32_t island);
  int compare_leaves(std::size_t a, std::size_t b) const;
  void take(std::size_t group);
  bool on_any_island(bool (StockModel::*fill)(std::uint32_t));
  std::uint32_t missing() const { return request_->min_nodes - out_->nodes.size(); }

  const RailMap* map_;
  std::vector<std::uint32_t> islands_;
  std::uint32_t block_size_ = 1;
  std::vector<NodeState> states_;
  /// By a number of GPUs and then by group, the usable nodes that have at least so many free.
  std::vector<std::vector<std::uint32_t>> open_;
  std::vector<Leaf> leaves_;
  std::vector<std::uint32_t> open_in_pod_;
  const Request* request_ = nullptr;
  Placement* out_ = nullptr;
};

}  // namespace railyard
