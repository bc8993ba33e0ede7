// Slurm's gres.conf, which decides the index of each GPU.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "topo/model/inventory.h"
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

/// Gives `inventory` one GPU for each of `devices`, in their order. Leaves it alone unless it has
/// them all.
void order_as_slurm(Inventory& inventory, std::span<const GpuDevice> devices);

/// A line for each whole GPU, under which Slurm's indices follow the bus order as CUDA's do. Throws
/// InputError when a GPU's device file is unknown, unless `assume_bus_order`.
std::string to_gres_conf(const Inventory& inventory, bool assume_bus_order);

}  // namespace railyard
