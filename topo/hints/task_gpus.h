// Which GPUs a task really uses. Slurm's variables alone do not tell: under device cgroups they
// name the step's first GPUs in every task, and CUDA need not count GPUs in Slurm's order.
#pragma once

#include <cstdint>
#include <vector>

#include "topo/hints/environment.h"
#include "topo/model/ids.h"
#include "topo/model/inventory.h"

namespace railyard {

/// A node's GPUs as Slurm sees them.
struct GpuLayout {
  /// By Slurm's index. Empty where unknown.
  std::vector<GpuDevice> devices;
  /// Whether Slurm numbers each task's GPUs from 0, as with ConstrainDevices=yes. It may, for all
  /// that is known, until Slurm's files have been read.
  bool constrained = true;
};

/// What one process finds when it tries the devices of a constrained GpuLayout.
struct GpuAccess {
  GpuMask open = 0;
  /// Whether it is in the cgroup of one of Slurm's tasks.
  bool in_task_cgroup = false;
};

struct TaskGpus {
  /// By Slurm's indices. Zero when there are none, or nothing names them.
  GpuMask mask = 0;
  /// Otherwise the task has that many GPUs, but perhaps not those.
  bool certain = true;
  bool operator==(const TaskGpus&) const = default;
};

/// For each of Slurm's indices, the position from 0 at which CUDA or ROCm counts that GPU. The MIG
/// instances or partitions of one GPU share a position.
std::vector<std::uint8_t> runtime_positions(const GpuLayout& layout);

/// The GPUs of a task for which Slurm names `named`, as in SLURM_STEP_GPUS.
TaskGpus find_task_gpus(const GpuLayout& layout, const GpuAccess& access, GpuMask named,
                        const Environment& environment);

/// The indices in `gpus`, in the order of their runtime_positions. `positions` may be empty.
std::vector<std::size_t> in_runtime_order(GpuMask gpus, const std::vector<std::uint8_t>& positions);

}  // namespace railyard
