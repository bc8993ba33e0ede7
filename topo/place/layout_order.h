// Which of a job's nodes gets which place in its parallel layout.
#pragma once

#include <span>
#include <vector>

#include "topo/model/parallel_layout.h"
#include "topo/place/cost.h"
#include "topo/place/geometry.h"

namespace railyard::placing {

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
