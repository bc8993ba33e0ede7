// The cost and rank order of a given placement.
#pragma once

#include <span>
#include <vector>

#include "topo/place/cost.h"
#include "topo/place/domain_search.h"
#include "topo/place/gpus.h"
#include "topo/place/pool_search.h"
#include "topo/place/request.h"

namespace railyard::placing {

/// Placer's functions of the same names give the contracts.
class Scorer {
 public:
  Scorer(const Geometry& geometry, const RailTable& rail_table, PoolSearch& search,
         DomainSearch& domains);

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
  void set_ideal(Placement& placement);
  void gather_domains(Placement& placement);

  const Geometry* geometry_;
  const RailTable* rail_table_;
  PoolSearch* search_;
  DomainSearch* domains_;
  /// By cell, then node.
  std::vector<Member> members_;
  /// `least` holds the position of the cell's first member.
  std::vector<Pool> pools_;
  /// By DomainId, the first and the last of the ring's cells that it has nodes in.
  std::vector<std::pair<std::uint32_t, std::uint32_t>> stretches_;
  /// Here `cell` is a position in the ring.
  std::vector<Member> ranked_;
  /// The nodes with an unhealthy or misplaced port, or unhealthy NVLink.
  std::vector<NodeId> suspects_;
};

}  // namespace railyard::placing
