// From the records of a trace to the jobs of a replay.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "topo/model/rail_map.h"
#include "topo/place/request.h"

namespace railyard {

/// One job as a trace records it. Times are in seconds.
struct TraceJob {
  std::string id;
  double submit = 0;
  double duration = 0;
  /// Over all its nodes, and at least 1.
  std::uint32_t gpus = 1;
  std::optional<std::uint32_t> nodes;
  std::optional<Seconds> time_limit;
  /// The host list of where it really ran, if the trace says.
  std::string hosts;
  bool operator==(const TraceJob&) const = default;
};

struct WorkloadOptions {
  /// Shorter jobs are dropped first. Then `skip` are passed over, and `jobs` are taken (0 for all).
  double shortest = 0;
  std::uint32_t skip = 0;
  std::uint32_t jobs = 0;
  /// Arrivals are squeezed or stretched until they offer this share of the cluster; 0 leaves them.
  double load = 0;
  /// Where the trace gives no node count, this share of the jobs that would fill a node or half of
  /// one ask for two nodes.
  double spread = 0;
};

struct ReplayJob {
  std::string id;
  /// From the first job's.
  double submit = 0;
  double duration = 0;
  Seconds time_limit = kForever;
  std::uint32_t nodes = 1;
  std::uint32_t gpus_per_node = 1;
  std::string hosts;

  double gpus() const { return static_cast<double>(nodes) * gpus_per_node; }
};

/// `trace` is in the order of submission. A job with no node count gets the fewest nodes that hold
/// it. One with no time limit gets 1.2 to 4 times its duration, rounded up to an hour. The draws
/// are those of Python's random.Random, seeded with `skip` for the spread and with 1 for limits, so
/// that a script can put the same jobs to a real controller.
std::vector<ReplayJob> make_workload(std::span<const TraceJob> trace,
                                     const WorkloadOptions& options, std::uint32_t cluster_gpus,
                                     std::uint32_t gpus_per_node);

// The cluster that they run on.

/// `given` if it is not 0; else the commonest number of GPUs in the map's inventories; else 8.
std::uint32_t usual_node_gpus(const RailMap& map, std::uint32_t given);

/// The cluster with no job on it. Each node has `given` GPUs if that is not 0; else those of its
/// inventory; else the usual number.
std::vector<NodeState> idle_nodes(const RailMap& map, std::uint32_t given);

std::uint32_t total_gpus(std::span<const NodeState> states);

/// The eligible nodes that have so many GPUs, as Request::gpus_per_node counts them.
std::vector<NodeId> permitted_nodes(std::span<const NodeState> states, std::uint32_t gpus);

}  // namespace railyard
