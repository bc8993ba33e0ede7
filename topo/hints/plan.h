// A job's plan, and the text in which it travels from the controller to the job's nodes.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "topo/model/ids.h"
#include "topo/model/inventory.h"
#include "topo/model/rail_map.h"

namespace railyard {

inline constexpr int kPlanVersion = 1;
/// Slurm and Linux both refuse a variable of 128 KiB.
inline constexpr std::size_t kMaxPlanBytes = 120'000;

enum class RailWiring : std::uint8_t {
  /// A path joins the rails.
  Joined,
  /// No path leads from one rail to another.
  Separate,
  /// Each rail has its own leaves, and nothing shows what is above them.
  Unknown,
};

struct PlannedPort {
  /// A device name, or the last word of the HCA's description.
  std::string hca;
  std::uint16_t number = 1;
  bool operator==(const PlannedPort&) const = default;
};

struct PlannedNode {
  std::string name;
  /// Empty for a node that the map lacks.
  std::string group;
  /// One for each of JobPlan::rails that the node has. Empty where the map cannot name them.
  std::vector<PlannedPort> ports;
  /// The guid_digest of `ports`, by which the node tells that the map is still true of it.
  std::uint32_t digest = 0;
  /// By Slurm's GPU index, a position in `ports`; empty for a GPU that is not the job's.
  std::vector<std::optional<std::uint8_t>> gpu_ports;
  /// By position in `ports`, a GPU that has this port too. Empty where no GPU has several.
  std::vector<std::optional<std::uint8_t>> extra_gpus;
  /// Bit i: it has no port for JobPlan::rails[i]. Its type lacks that rail, unless it is `dead`.
  RailMask lacking = 0;
  RailMask dead = 0;
  /// Those of `dead` whose only fault is that they had no link, and the port on each of them.
  RailMask unlinked = 0;
  std::vector<PlannedPort> unlinked_ports;
  /// An admin has set `gpu_ports`, so they hold whatever the node's hardware suggests.
  bool paired_by_hand = false;
  /// Its working ports on rails that are not the job's. A library may use them if it sees a gain.
  std::vector<PlannedPort> others;
  /// The name of its NVLink domain, or empty.
  std::string domain;
  bool operator==(const PlannedNode&) const = default;
};

struct DroppedRail {
  std::string rail;
  /// The first node on which it does not work or cannot be reached.
  std::string node;
  bool operator==(const DroppedRail&) const = default;
};

struct JobPlan {
  std::uint32_t job_id = 0;
  bool has_gpus = false;
  RailWiring wiring = RailWiring::Joined;
  /// The names of the job's rails, also of those that are dead on some nodes. A plane with its own
  /// RDMA port counts as one: see plane_name.
  std::vector<std::string> rails;
  /// For each rail, the first that shares its leaf. Empty unless a rail is dead on some node and
  /// traffic can change rails.
  std::vector<std::optional<std::uint8_t>> leaves;
  /// Rails that do not join the job's nodes, and are not among `rails`.
  std::vector<DroppedRail> dropped;
  /// In rank order, and never empty.
  std::vector<PlannedNode> nodes;
  /// Its steps number their tasks in that order.
  bool ordered = false;
  /// So many of `nodes`, the last, are spare.
  std::uint32_t spares = 0;
  /// The other nodes as a layout has them: the sizes of its axes, the fastest-varying first. Empty
  /// for one ring.
  std::vector<std::uint32_t> grid;

  /// Null for a node that is not the job's.
  const PlannedNode* find(std::string_view name) const;
  bool operator==(const JobPlan&) const = default;
};

std::string hostlist_of(std::span<const PlannedNode> nodes);

/// Rails are in bus order, so those with the most leading bits in common tend to share a PCIe
/// switch or a socket.
constexpr std::size_t rails_apart(std::size_t a, std::size_t b) { return a ^ b; }

/// The node's port for JobPlan::rails[rail], or null.
const PlannedPort* port_on_rail(const PlannedNode& node, std::uint32_t rail);

/// 18 bits that depend on each GUID and on their order.
std::uint32_t guid_digest(std::span<const Guid> guids);

/// One line without spaces or quotes. A node that is like its neighbors adds about three bytes.
std::string encode_plan(const JobPlan& plan);

/// `text` is untrusted. Throws InputError when it is damaged or of a newer version. Every name in
/// the result satisfies is_plan_name.
JobPlan decode_plan(std::string_view text);

/// JobPlan::ordered, without the cost of decoding.
bool asks_for_order(std::string_view text);
/// Likewise for JobPlan::spares.
bool has_spares(std::string_view text);

/// Whether `name` is made of letters, digits, '_', '-' and '.' alone.
bool is_plan_name(std::string_view name);

/// The variable that holds the plan of this job. The id in the name keeps a plan that was inherited
/// from another job out of the way, and lets the parts of a heterogeneous job have one each.
std::string plan_variable(std::uint32_t job_id);

inline constexpr std::string_view kPlanVariablePrefix = "SLURM_RAILYARD_PLAN_";

// The rank order of a step, which may have only some of its job's nodes.

/// srun sets this in a step whose tasks it has numbered in rank order.
inline constexpr const char* kOrderedStepVariable = "SLURM_RAILYARD_ORDERED";

/// The positions of `nodes`, which are distinct, in the plan's order. Empty if the plan lacks one.
/// A spare takes the place of a node that is missing, and the other spares come last.
/// With `from_first` the order is turned to begin at the first of `nodes`, which adds no hops. A
/// layout's groups stay as they are, and in a ring that node's NVLink domain stays in one piece.
std::vector<std::uint32_t> step_order(const JobPlan& plan, std::span<const std::string> nodes,
                                      bool from_first);

/// Whether Slurm's mpi/pmi2 can tell tasks in this order which of them share a node. It has one
/// short line for that. `tasks` are those of each node, by position.
bool fits_pmi_mapping(std::span<const std::uint32_t> order, std::span<const std::uint16_t> tasks);

// What the controller tells a job's nodes. They have no map, so it travels in the job's
// environment.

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
