// What the placement engine is told: one job, and the state of every node.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>

#include "topo/base/bits.h"
#include "topo/model/ids.h"
#include "topo/model/parallel_layout.h"

namespace railyard {

/// The values of --rails.
enum class RailsMode : std::uint8_t { Auto, Now, Strict, Off };

/// A job with --switches of so many takes any placement, and so does not wait. Unlike --rails, its
/// user can set that on a pending job.
inline constexpr std::uint32_t kAnySwitches = 1'000'000;

/// The share of its time that a job is taken to spend in communication.
inline constexpr double kUsualCommunicationShare = 0.2;

/// What railyard.conf says about placement.
struct PlaceSettings {
  /// For jobs that give no --rails.
  RailsMode default_rails = RailsMode::Auto;
  /// No job waits longer than so many seconds under --rails=auto; 0 turns waiting off.
  std::int64_t max_wait = 48 * 3600;
  /// The site's price of a pair hop, in time limits of the job. It replaces the model's in waiting.
  std::optional<double> wait_factor;
  /// The most of a partition's GPUs that waiting jobs may keep; empty for no cap.
  std::optional<double> max_idle_percent;
  /// Whether salloc and srun wait under --rails=auto too.
  bool interactive_wait = false;
  /// For jobs that give no --rails-order.
  bool rank_order = false;
  double communication_share = kUsualCommunicationShare;
};

/// Seconds, on any clock that the caller keeps to.
using Seconds = std::int64_t;
/// No time limit, or no known end.
inline constexpr Seconds kForever = std::numeric_limits<Seconds>::max() / 4;

/// For Request::gpus_per_node: every free GPU of each node, as with --exclusive.
inline constexpr std::uint32_t kAllGpus = std::numeric_limits<std::uint32_t>::max();
/// In Request::consecutive, a node that the map lacks.
inline constexpr NodeId kNoNode{std::numeric_limits<std::uint32_t>::max()};

/// One search for more nodes than this can take as long as Slurm's own, so such a job gets few.
inline constexpr std::uint32_t kLargeJob = 256;

struct Request {
  /// The job gets as many nodes of this range as it can, but takes unhealthy ones only to reach
  /// `min_nodes`.
  std::uint32_t min_nodes = 1;
  std::uint32_t max_nodes = 1;
  /// 0 for a job without GPUs, which counts as using every rail.
  std::uint32_t gpus_per_node = kAllGpus;
  /// Nodes that must be among the chosen (-w), and so must be usable. Requiring all of them leaves
  /// the engine only the GPUs and the rank order to choose.
  std::span<const NodeId> required;
  Seconds now = 0;
  Seconds time_limit = kForever;
  /// --switches: keep to so many groups where that is possible; 0 for no limit.
  std::uint32_t max_groups = 0;
  /// --segment: each NVLink domain gives a multiple of so many nodes, or else each group does.
  std::uint32_t segment = 1;
  /// --rails-spares: so many of the nodes stand by, and have no part in the segments, the layout or
  /// the cost. Fewer than `min_nodes`.
  std::uint32_t spares = 0;
  /// --contiguous: all nodes in Slurm's order, of which the job takes an unbroken run. Else empty.
  std::span<const NodeId> consecutive;
  /// --rails-layout, or null for a ring. It counts only at a number of nodes that it fits.
  const ParallelLayout* layout = nullptr;
  /// What running jobs send; see RunningTraffic. Empty for nothing.
  std::span<const std::int64_t> others;
  /// The nodes on which a requeued job ran last, rising. Else empty.
  std::span<const NodeId> last_run;
  /// Unless the layout has its own.
  double communication_share = kUsualCommunicationShare;
  /// Take no more hops for a lower slowdown, as a job must not that insists on an ideal placement.
  bool hops_first = false;
  /// Avoid what keeps failing only where that costs nothing; see Placement::is_detour.
  bool no_detour = false;
  /// Choose as if every rail were healthy, as may a job whose traffic stays on NVLink.
  bool any_rails = false;
  /// The placement is only a guess at the future, so a short search that ignores packing will do.
  bool rough = false;

  /// The free GPUs that a node must have.
  std::uint32_t least_gpus() const { return gpus_per_node == kAllGpus ? 0 : gpus_per_node; }
  bool ran_on(NodeId node) const {
    return !last_run.empty() && std::binary_search(last_run.begin(), last_run.end(), node);
  }
  /// Null unless it fits.
  const ParallelLayout* layout_on(std::size_t nodes) const {
    return layout != nullptr && nodes > 1 && layout->fits(nodes) ? layout : nullptr;
  }
};

/// One node as one job sees it. Lists of these are indexed by NodeId and cover the whole map.
struct NodeState {
  /// The free GPUs that the job may take: of its type, and with cores where it binds them.
  GpuMask free_gpus = 0;
  /// The GPUs that the job could take once the node is idle; 0 stands for all of them.
  GpuMask eligible_gpus = 0;
  /// The sets of GPUs that NVLink joins. Empty when unknown, or when one set holds them all.
  std::span<const GpuMask> nvlink_islands;
  /// When the last job on the node reaches its time limit; 0 on an idle node.
  Seconds busy_until = 0;
  /// Slurm's node weight. Lighter nodes go first, whatever their place in the fabric.
  std::uint32_t weight = 0;
  /// How many GPUs the node has, free or not.
  std::uint8_t gpu_count = 0;
  /// Slurm would give the job this node now. The engine itself checks that `free_gpus` suffice.
  bool usable = false;
  /// Slurm would give the job this node by `busy_until`. Only waiting reads it.
  bool eligible = false;
  /// A job on the node reaches into another group, and so loads this group's uplinks.
  bool loads_uplinks : 1 = false;
  /// Backfill plans another job on it.
  bool planned : 1 = false;

  bool can_serve(const Request& request) const {
    return usable && count_bits(free_gpus) >= request.least_gpus();
  }
};

/// What the states of a group's nodes come to.
struct GroupState {
  /// On any one usable node.
  std::uint8_t most_free_gpus = UINT8_MAX;
  /// No job is on it, and its nodes' states are all the same.
  bool is_empty = false;
};

/// One job on one state of the cluster.
struct Problem {
  Request request;
  std::span<const NodeState> states;
  /// By GroupId, or empty. A caller that keeps them up to date spares the search a look at each
  /// node. They change no placement.
  std::span<const GroupState> groups;

  GroupState state(GroupId group) const {
    return groups.empty() ? GroupState{} : groups[index_of(group)];
  }
  const NodeState& state(NodeId node) const { return states[index_of(node)]; }
};

}  // namespace railyard
