// The variables that tell NCCL, UCX, NVSHMEM and DeepEP which of a node's ports to use.
#pragma once

#include <string>
#include <vector>

#include "topo/hints/hints.h"
#include "topo/hints/node_ports.h"

namespace railyard {

std::string comma_list(const std::vector<std::string>& items);

/// For `ports` that have no fault. NCCL and NVSHMEM get them all, even one that is not active, so
/// that every node's list has the same length. UCX and DeepEP get working ones near the task's
/// GPUs.
std::vector<Variable> device_lists(const NodePorts& ports, RailWiring wiring,
                                   const HintRequest& request, const HintSettings& settings);

}  // namespace railyard
