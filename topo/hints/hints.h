// The variables for one task. The SPANK plugin and `railyard hints` both give exactly these.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "topo/hints/settings.h"
#include "topo/model/ids.h"
#include "topo/model/inventory.h"

namespace railyard {

struct Task {
  /// The GPUs that the task can see. Zero when that is not known, or there are none.
  GpuMask gpus = 0;
  /// Its position among its step's tasks on this node, and their number.
  std::uint32_t local_id = 0;
  std::uint32_t local_count = 1;
};

struct HintRequest {
  /// Slurm's name for this node, and the HCAs that it has now.
  std::string node;
  std::vector<Hca> hcas;
  /// The job's encoded plan, which is untrusted. Empty when it has none.
  std::string_view plan;
  Task task;
  /// False when the user has turned hints off.
  bool wanted = true;
};

struct Hints {
  std::vector<Variable> variables;
  /// Why there are no device lists, although they are wanted. Otherwise empty.
  std::string fault;
  /// A line for the user about rails that the whole job leaves out, or empty.
  std::string notice;
};

/// Never gives an empty or unchecked device list, and does not throw on a bad plan.
Hints task_hints(const HintRequest& request, const HintSettings& settings);

/// Reads indices such as "0,1,4-7", as in SLURM_STEP_GPUS. Zero for anything else.
GpuMask parse_gpu_indices(std::string_view text);

}  // namespace railyard
