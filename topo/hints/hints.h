// The variables for one task. The SPANK plugin and `railyard hints` both give exactly these.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "topo/hints/environment.h"
#include "topo/model/inventory.h"

namespace railyard {

/// A node's GPUs as Slurm sees them.
struct GpuLayout {
  /// By Slurm's index. Empty where unknown.
  std::vector<GpuDevice> devices;
  /// Whether Slurm numbers each task's GPUs from 0, as with ConstrainDevices=yes. It may, for all
  /// that is known, until Slurm's files have been read.
  bool constrained = true;
  /// Tasks also see an NVIDIA GPU that Slurm does not count, such as a display card.
  bool shows_others = false;
};

/// For each of Slurm's indices, the position from 0 at which CUDA or ROCm counts that GPU. The MIG
/// instances or partitions of one GPU share a position.
std::vector<std::uint8_t> runtime_positions(const GpuLayout& layout);

/// The indices in `gpus`, in the order of their runtime_positions.
std::vector<std::size_t> in_runtime_order(GpuMask gpus, const GpuLayout& layout);

/// How a node's HCAs sit beside its GPUs. A PCIe switch goes by the root port above it. Empty where
/// sysfs does not show them, as on most VMs.
struct PcieLayout {
  /// By bus id, the switch of every GPU.
  std::map<std::string, std::string> gpu_switches;
  /// By name, the switch of each HCA that shares one with a GPU.
  std::map<std::string, std::string> hca_switches;
  /// What a GPU's link can carry, or 0 if that is unknown.
  double gpu_gbps = 0;
};

struct Task {
  /// The GPUs that the task can see, by Slurm's indices. Zero if there are none, or none is known.
  GpuMask gpus = 0;
  /// Its position among its step's tasks on this node, and their number.
  std::uint32_t local_id = 0;
  std::uint32_t local_count = 1;
  /// Otherwise the task has that many GPUs, but perhaps not those.
  bool gpus_certain = true;
  bool operator==(const Task&) const = default;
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

struct HintRequest {
  /// Slurm's name for this node, and the HCAs that it has now.
  std::string node;
  std::vector<Hca> hcas;
  /// The job's encoded plan, which is untrusted. Empty when it has none.
  std::string_view plan;
  Task task;
  /// What the task has before it gets hints.
  Environment environment{nullptr};
  GpuLayout gpus;
  /// The network interfaces that have an address.
  std::vector<std::string> interfaces;
  PcieLayout pcie;
  /// What the user or the site has set for the libraries.
  LibrarySettings chosen;
  TaskRole role = TaskRole::Rank;
  /// Otherwise, as in a batch script, Slurm's variables of a step are those of another job.
  bool in_step = true;
  /// Otherwise no Slurm has numbered the GPUs, and their indices follow the bus.
  bool in_slurm = true;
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
