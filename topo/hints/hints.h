// The variables for one task. The SPANK plugin and `railyard hints` both give exactly these.
#pragma once

#include <cstdint>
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
  /// The network interfaces by which TCP reaches other nodes.
  std::vector<std::string> interfaces;
  /// Otherwise, as in a batch script, Slurm's variables of a step are those of another job.
  bool in_step = true;
};

struct Hints {
  std::vector<Variable> variables;
  /// Why there are no device lists, although they are wanted. Otherwise empty.
  std::string fault;
  /// A line for the user about rails that the whole job leaves out, or empty.
  std::string notice;
  /// A line for the user if this node has lost a port that the job's other nodes may still use.
  std::string warning;
};

/// Never gives an empty or unchecked device list, and does not throw on a bad plan.
Hints task_hints(const HintRequest& request, const HintSettings& settings);

}  // namespace railyard
