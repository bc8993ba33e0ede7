// Slurm's gres.conf, which decides the index of each GPU.
#pragma once

#include <string>

#include "topo/model/inventory.h"
#include "topo/slurm/slurm_conf.h"

namespace railyard {

/// Puts GPUs that are in bus order into the order of Slurm's indices, and drops those that Slurm
/// does not manage. That order is the bus's under AutoDetect=nvml or rsmi, the device files' under
/// AutoDetect=nvidia, and otherwise that of the lines, by type as slurm.conf lists the types.
/// Leaves `inventory` alone where gres.conf does not list whole GPUs by their own device files.
/// Throws InputError with the file and line.
void order_as_slurm(Inventory& inventory, const SlurmConf& gres_conf, const SlurmConf& slurm_conf);

/// A line for each GPU, under which Slurm's indices follow the bus order as CUDA's do. Throws
/// InputError when a GPU's device file is unknown, unless `assume_bus_order`.
std::string to_gres_conf(const Inventory& inventory, bool assume_bus_order);

}  // namespace railyard
