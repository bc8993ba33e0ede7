// What a job asks for, in the terms of topo/place.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "plugin/engine/engine.h"
#include "topo/model/parallel_layout.h"
#include "topo/place/request.h"

namespace railyard {

// Turns any form of request into "so many nodes, each with so much", which is what can be placed.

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
std::vector<Demand> list_demands(const railyard_job& job, std::span<const railyard_node> nodes);

// What a job's options ask for. The SPANK plugin refuses bad values, but a job that bypasses it may
// have any, and those count as not given.

std::optional<RailsMode> rails_option(const railyard_job& job);

/// Of a job with `count` nodes.
std::uint32_t spares_of(const railyard_job& job, std::uint32_t count);

/// With its open size filled in for `count` nodes that are like `nodes`, if a size fits.
std::optional<ParallelLayout> layout_of(const railyard_job& job, std::uint32_t count,
                                        std::span<const railyard_node> nodes);

/// Whether the job's steps are to number their tasks in rank order.
bool orders_tasks(const railyard_job& job, const PlaceSettings& settings);

/// One option that counts as not given to a job with `count` nodes, as it was written, or nothing.
std::string ignored_option(const railyard_job& job, std::uint32_t count);

}  // namespace railyard
