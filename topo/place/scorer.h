// The cost and rank order of a given placement.
#pragma once

#include <span>
#include <vector>

#include "topo/place/cost.h"
#include "topo/place/node_rails.h"
#include "topo/place/pool_search.h"
#include "topo/place/request.h"

namespace railyard::placing {

/// Placer's functions of the same names give the contracts.
class Scorer {
 public:
  Scorer(const Geometry& geometry, const RailTable& rail_table, PoolSearch& search);

  void score(std::span<const NodeState> states, Placement& placement);
  double ring_hops(std::span<const NodeId> nodes, RailMask rails) const;
  /// Fills in `avoided` and `avoided_count` of the placement that was scored last.
  void list_avoided(const Request& request, std::span<const NodeState> states,
                    Placement& placement) const;

 private:
  struct Member {
    std::uint32_t cell;
    NodeId node;
    GpuMask gpus;
  };

  void judge_gpus(std::span<const NodeState> states, Placement& placement) const;
  void list_cells(Cost& cost);

  const Geometry* geometry_;
  const RailTable* rail_table_;
  PoolSearch* search_;
  /// By cell, then node.
  std::vector<Member> members_;
  /// `least` holds the position of the cell's first member.
  std::vector<Pool> pools_;
  /// The nodes with an unhealthy or misplaced port.
  std::vector<NodeId> suspects_;
};

}  // namespace railyard::placing
