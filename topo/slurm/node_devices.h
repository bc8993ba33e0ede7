// A node's and a task's devices as Slurm numbers them, for inventories, for the SPANK plugin and
// for `railyard hints`. `root` is the folder that holds the node's sys/ and proc/.
#pragma once

#include <span>
#include <string>

#include "topo/hints/hints.h"
#include "topo/slurm/slurm_conf.h"

namespace railyard {

/// The node's GPUs, MIG instances and partitions by Slurm's index. Slurm has those that the node's
/// Gres= counts. Their order is the bus's under AutoDetect=nvml or rsmi, the device files' under
/// AutoDetect=nvidia, and otherwise that of the lines, by type as slurm.conf lists the types.
/// `present` are the driver's. Empty where gres.conf names no files and detects nothing. Throws
/// InputError with the file and line.
std::vector<GpuDevice> slurm_gpu_devices(const std::string& node,
                                         std::span<const GpuDevice> present,
                                         const SlurmConf& gres_conf, const SlurmConf& slurm_conf);

/// From slurm.conf, the gres.conf and cgroup.conf beside it, and the drivers. A file that is absent
/// counts as empty. Throws InputError for one that cannot be read.
GpuLayout read_gpu_layout(const std::string& node, const std::string& root,
                          const std::string& slurm_conf);

/// Gives `inventory` one GPU for each of `devices`, in their order. Leaves it alone unless it has
/// them all.
void order_as_slurm(Inventory& inventory, std::span<const GpuDevice> devices);

/// A line for each whole GPU, under which Slurm's indices follow the bus order as CUDA's do. Throws
/// InputError when a GPU's device file is unknown, unless `assume_bus_order`.
std::string to_gres_conf(const Inventory& inventory, bool assume_bus_order);

/// A request with the node's HCAs, interfaces and PCIe layout, and with what the user and the site
/// have chosen for the libraries. Call it with the privileges of the user who owns `environment`.
HintRequest read_hint_request(const std::string& node, const std::string& root,
                              const Environment& environment);

/// What one process finds when it tries the devices of a constrained GpuLayout.
struct GpuAccess {
  GpuMask open = 0;
  /// Whether it is in the cgroup of one of Slurm's tasks.
  bool in_task_cgroup = false;
};

/// For the calling process. It opens no device.
GpuAccess try_gpu_access(const GpuLayout& layout);

/// A task with the GPUs that it really uses, where Slurm names `named`, as in SLURM_STEP_GPUS. That
/// alone does not tell: under device cgroups it names the step's first GPUs in every task, and CUDA
/// need not count GPUs in Slurm's order.
Task task_with_gpus(const GpuLayout& layout, const GpuAccess& access, GpuMask named,
                    const Environment& environment);

}  // namespace railyard
