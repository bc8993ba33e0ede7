// Turns any form of request into "so many nodes, each with so much", which is what can be placed.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "plugin/engine/engine.h"

namespace railyard {

struct Demand {
  std::uint32_t min_nodes = 1;
  std::uint32_t max_nodes = 1;
  /// On each node. Where a total does not divide evenly, these are the larger share.
  std::uint32_t gpus = 0;
  std::uint32_t cpus = 1;
  /// 0 stands for all of it.
  std::uint64_t memory = 0;

  std::uint32_t gpu_nodes() const { return gpus > 0 ? min_nodes : 0; }
  bool operator==(const Demand&) const = default;
};

/// The even ways to spread the job over such nodes, best first: a total of GPUs on the fewest
/// nodes, a range of nodes on the most. Empty when there is none, although Slurm may know an uneven
/// one.
void list_demands(const railyard_job& job, std::span<const railyard_node> nodes,
                  std::vector<Demand>& out);

}  // namespace railyard
