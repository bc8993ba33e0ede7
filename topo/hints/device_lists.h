// The variables that tell NCCL, UCX, NVSHMEM and DeepEP which of a node's ports to use. Each is set
// only where its library would choose worse without it.
#pragma once

#include <string>
#include <vector>

#include "topo/hints/hints.h"
#include "topo/hints/node_ports.h"

namespace railyard {

std::string comma_list(const std::vector<std::string>& items);

/// Whether the task has only some of the job's GPUs, or is one of several that use them. Slurm does
/// not say whether it was asked to bind a task that ends up with all.
bool is_bound(const NodePorts& ports, const Task& task);

/// A step's ports on one node, which have no fault.
struct StepPorts {
  const NodePorts& ports;
  const DeadRails& dead;
  RailWiring wiring;
  const HintRequest& request;
  const HintSettings& settings;
};

/// Adds the lists, their reasons and the notice. NCCL's and NVSHMEM's lists are the same for all of
/// a node's tasks. UCX and DeepEP get ports near the task's GPUs.
void add_device_lists(const StepPorts& step, Hints& hints);

}  // namespace railyard
