// Reads what hints need to know of a node and a task, for the SPANK plugin and for `railyard
// hints`.
#pragma once

#include <string>

#include "topo/hints/hints.h"
#include "topo/hints/task_gpus.h"

namespace railyard {

/// From slurm.conf, the gres.conf and cgroup.conf beside it, and the drivers under `root`. A file
/// that is absent counts as empty. Throws InputError for one that cannot be read.
GpuLayout read_gpu_layout(const std::string& node, const std::string& root,
                          const std::string& slurm_conf);

/// A request with the node's HCAs, interfaces and PCIe layout, and with what the user and the site
/// have chosen for the libraries. Call it with the privileges of the user who owns `environment`.
HintRequest read_hint_request(const std::string& node, const std::string& root,
                              const Environment& environment);

/// Tells the request which GPU each of Slurm's indices is. As in an inventory, they follow the bus
/// where the driver knows none of Slurm's files, or where there is no Slurm.
void add_gpus(const GpuLayout& layout, bool in_slurm, HintRequest& request);

/// find_task_gpus for the calling process. It opens no device.
TaskGpus task_gpus_here(const GpuLayout& layout, GpuMask named, const Environment& environment);

}  // namespace railyard
