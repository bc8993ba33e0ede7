// The variables for one task. The SPANK plugin and `railyard hints` both give exactly these.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "topo/hints/environment.h"
#include "topo/hints/settings.h"
#include "topo/hints/task_gpus.h"
#include "topo/model/ids.h"
#include "topo/model/inventory.h"

namespace railyard {

struct Task {
  /// The GPUs that the task can see. Zero when that is not known, or there are none.
  GpuMask gpus = 0;
  /// Its position among its step's tasks on this node, and their number.
  std::uint32_t local_id = 0;
  std::uint32_t local_count = 1;
  /// See TaskGpus::certain.
  bool gpus_certain = true;
};

/// Which nodes a task works with, and whether it may hand its variables to them.
enum class TaskRole : std::uint8_t {
  /// One of several on its node.
  Rank,
  /// One that mpirun has started. The rest may be on any of the job's nodes.
  MpiRank,
  /// One in a step with a single task on each node.
  Lone,
  /// It starts or joins processes on any of the job's nodes, as a batch script or mpirun does.
  Launcher,
};

/// For each of some devices, the root port above it.
using SwitchesAbove = std::map<std::string, std::string, std::less<>>;

/// How a node's HCAs sit beside its GPUs. Empty where sysfs does not show it, as on most VMs.
struct PcieLayout {
  /// The HCAs that share a switch with a GPU, by name.
  SwitchesAbove switches;
  /// All GPUs, by bus id.
  SwitchesAbove gpu_switches;
  bool every_gpu_has_hca = false;
  /// Every GPU shares its switch with another.
  bool gpus_in_pairs = false;
  /// What a GPU's link can carry, or 0 if that is unknown.
  double gpu_gbps = 0;
};

struct HintRequest {
  /// Slurm's name for this node, and the HCAs that it has now.
  std::string node;
  std::vector<Hca> hcas;
  /// The job's encoded plan, which is untrusted. Empty when it has none.
  std::string_view plan;
  Task task;
  /// What the task has before it gets hints.
  Environment environment{nullptr};
  /// The runtime_positions of the node's GPUs, or empty.
  std::vector<std::uint8_t> gpu_positions;
  /// By Slurm's index, or empty.
  std::vector<std::string> gpu_bus_ids;
  /// The network interfaces that have an address.
  std::vector<std::string> interfaces;
  PcieLayout pcie;
  /// What the user or the site has set for NCCL and UCX.
  LibrarySettings chosen;
  TaskRole role = TaskRole::Rank;
  /// Otherwise, as in a batch script, Slurm's variables of a step are those of another job.
  bool in_step = true;
};

struct Hints {
  std::vector<Variable> variables;
  /// For each library's list, why it is set or not. Empty if there is a fault.
  std::vector<Variable> reasons;
  /// Hints that give way to a value in nccl.conf or ucx.conf.
  std::vector<std::string> kept;
  /// Why no device list can be trusted. Otherwise empty.
  std::string fault;
  /// A line for the user about dead rails, or about bad ports that a list of theirs keeps.
  std::string notice;
  /// A line for the user if this node has lost a port that the job's other nodes may still use.
  std::string warning;
};

/// Never gives an empty or unchecked device list, and does not throw on a bad plan.
Hints task_hints(const HintRequest& request, const HintSettings& settings);

}  // namespace railyard
