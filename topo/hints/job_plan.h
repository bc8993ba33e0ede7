// What the controller tells a job's nodes. They have no map, so it travels in the job's
// environment.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "topo/hints/plan.h"
#include "topo/model/inventory.h"
#include "topo/model/rail_map.h"

namespace railyard {

struct AllocatedNode {
  /// Slurm's name for the node.
  std::string name;
  /// Empty for a node that the map lacks.
  std::optional<NodeId> id;
  /// The job's GPUs there. Zero when it has none.
  GpuMask gpus = 0;
  /// How many Slurm counts there, or 0. Where the map counts otherwise, as when MIG has been
  /// changed since the inventory, an index does not tell which GPU is meant.
  std::uint32_t gpu_count = 0;
};

struct Allocation {
  /// The id that the job will run under.
  std::uint32_t job_id = 0;
  /// In rank order.
  std::vector<AllocatedNode> nodes;
  /// As in JobPlan.
  bool ordered = false;
  std::uint32_t spares = 0;
  std::vector<std::uint32_t> grid;
  /// The site's GpuHcas lines.
  std::span<const PairingOverride> pairing_overrides;
};

/// The job's rails are those of its GPUs, or all for a job that has whole nodes or no GPU, and
/// another if none of those works on all of its nodes. Each node has those that work on it.
/// A node with no link at all is taken to be starting up, and costs the job no rail.
/// `allocation` has at least one node.
JobPlan plan_job(const RailMap& map, const Allocation& allocation);

/// Every variable of job_environment starts with this, so that a requeued job's old ones can be
/// told from the rest. `--export=NONE` keeps names that start with SLURM_.
inline constexpr std::string_view kJobVariablePrefix = "SLURM_RAILYARD_";

/// The NAME=value strings to add to the job's environment. Pure and, on a fat tree, linear in
/// the job's size.
/// Empty only for a job too large for an environment variable (over 25,000 nodes or so).
std::vector<std::string> job_environment(const RailMap& map, const Allocation& allocation);

}  // namespace railyard
