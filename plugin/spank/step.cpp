// Sets the hints of a step's tasks, in slurmstepd.
#include <array>

#include "plugin/compat/task_environment.h"
#include "plugin/spank/plugin.h"
#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/process.h"
#include "topo/config/config.h"
#include "topo/slurm/node_devices.h"
#include "topo/slurm/trusted_files.h"

namespace railyard {
namespace {

// One slurmstepd serves one step, and its tasks inherit these.

/// Empty where railyard.conf is bad. Later also where Mode is not on for the job.
std::optional<Config> step_config;
std::string slurmds_conf;
HintRequest step_request;

template <typename Value>
Value step_item(spank_t spank, spank_item_t item) {
  Value value{};
  spank_get_item(spank, item, &value);
  return value;
}

bool in_step(spank_t spank) {
  // Slurm's ids for the batch script and the like are at the top of the range.
  constexpr std::uint32_t kFirstSpecialStep = 0xfffffff0;
  return step_item<std::uint32_t>(spank, S_JOB_STEPID) < kFirstSpecialStep;
}

/// What Slurm names as the GPUs of the step, and later of the task.
GpuMask named_gpus(spank_t spank) {
  std::array<char, 256> list{};
  spank_getenv(spank, in_step(spank) ? "SLURM_STEP_GPUS" : "SLURM_JOB_GPUS", list.data(),
               list.size());
  return parse_bit_ranges(list.data());
}

TaskRole role_of_tasks(spank_t spank) {
  int count = 0;
  char** words = nullptr;
  spank_get_item(spank, S_JOB_ARGV, &count, &words);
  const std::string_view path = count > 0 ? words[0] : "";
  const std::string_view program = path.substr(path.rfind('/') + 1);
  // mpirun starts its own node's ranks itself, so those of its daemons must get what the script
  // has.
  if (!in_step(spank) || program == "orted" || program == "prted") return TaskRole::Launcher;
  const bool lone = step_item<std::uint32_t>(spank, S_JOB_TOTAL_TASK_COUNT) ==
                    step_item<std::uint32_t>(spank, S_JOB_NNODES);
  return lone ? TaskRole::Lone : TaskRole::Rank;
}

/// Brings the job's environment in line with the hints for `task`, and returns them.
Hints set_hints(spank_t spank, const Task& task, const Environment& environment) {
  step_request.task = task;
  step_request.environment = environment;
  step_request.plan =
      find_plan(environment, step_item<std::uint32_t>(spank, S_JOB_ID)).value_or("");
  Hints hints = step_config ? task_hints(step_request, step_config->hints) : Hints{};
  const EnvironmentChanges changes = merge_hints(environment, hints.variables);
  std::vector<Variable> added;
  std::vector<Variable> changed;
  for (const Variable& variable : changes.set) {
    const auto present = environment.get(variable.name);
    if (present != variable.value) (present ? changed : added).push_back(variable);
  }
  // From here on, the views into the environment are stale.
  for (const std::string& name : changes.unset) spank_unsetenv(spank, name.c_str());
  for (const auto& [name, value] : changed) change_variable(spank, name.c_str(), value.c_str());
  for (const auto& [name, value] : added) spank_setenv(spank, name.c_str(), value.c_str(), 1);
  return hints;
}

/// Reads the node once for all of the step's tasks, and sets the variables that they start from. It
/// reads nccl.conf and ucx.conf as the user; the job's environment chooses no other file that the
/// plugin reads.
void prepare_step(spank_t spank) {
  if (!step_config) return;
  const Environment environment(step_item<char**>(spank, S_JOB_ENV));
  const JobPolicy policy = step_config->policy_for(environment.text("SLURM_JOB_PARTITION"),
                                                   environment.text("SLURM_JOB_QOS"));
  if (policy.mode != Mode::On) return step_config.reset();
  const std::string node = own_node_name();
  const std::string root = for_node(step_config->hints.node_root, node);
  step_request = read_hint_request(node, root, environment);
  step_request.role = role_of_tasks(spank);
  step_request.in_step = in_step(spank);
  try {
    if (named_gpus(spank) != 0) step_request.gpus = read_gpu_layout(node, root, slurmds_conf);
  } catch (const InputError& error) {
    slurm_info("railyard: cannot tell the tasks' GPUs apart: %s", error.what());
  }
  set_hints(spank, {}, environment);
}

/// A task changes only the few variables that differ from its step's.
void prepare_task(spank_t spank) {
  const Environment environment(step_item<char**>(spank, S_JOB_ENV));
  const GpuLayout& gpus = step_request.gpus;
  Task task = task_with_gpus(gpus, try_gpu_access(gpus), named_gpus(spank), environment);
  task.local_id = step_item<int>(spank, S_TASK_ID);
  task.local_count = step_item<std::uint32_t>(spank, S_JOB_LOCAL_TASK_COUNT);
  const Hints hints = set_hints(spank, task, environment);
  if (!hints.fault.empty() && task.local_id == 0) {
    slurm_info("railyard: no hints for job %u on %s: %s", step_item<std::uint32_t>(spank, S_JOB_ID),
               step_request.node.c_str(), hints.fault.c_str());
  }
  if (!hints.warning.empty() && task.local_id == 0) {
    slurm_spank_log("railyard: %s", hints.warning.c_str());
  }
  if (!hints.notice.empty() && step_item<std::uint32_t>(spank, S_TASK_GLOBAL_ID) == 0) {
    slurm_spank_log("railyard: %s", hints.notice.c_str());
  }
  probe_before_script(spank);
}

}  // namespace

void load_step_config(std::span<char*> arguments) {
  // This is slurmd's environment, not the job's.
  slurmds_conf = default_slurm_conf();
  std::string path = config_path_beside(slurmds_conf);
  for (const std::string_view argument : arguments) {
    if (argument.starts_with("conf=/")) {
      path = argument.substr(argument.find('/'));
    } else {
      slurm_info("railyard: ignoring '%s' in plugstack.conf; expected conf=/PATH", argument.data());
    }
  }
  try {
    require_as_trusted_as_slurm(path);
    step_config = load_config(path);
  } catch (const InputError& error) {
    slurm_info("railyard: no hints: %s", error.what());
  }
}

extern "C" int slurm_spank_user_init(spank_t spank, int, char*[]) {
  without_exceptions([&] { prepare_step(spank); });
  if (step_config)
    without_exceptions([&] { plan_probe(spank, step_config->probe, probe_option_given()); });
  return 0;
}

extern "C" int slurm_spank_task_post_fork(spank_t, int, char*[]) {
  note_task_is_confined();
  return 0;
}

extern "C" int slurm_spank_task_init_privileged(spank_t spank, int, char*[]) {
  fork_probe(spank);
  return 0;
}

/// In the task, which has no privilege left.
extern "C" int slurm_spank_task_init(spank_t spank, int, char*[]) {
  without_exceptions([&] { prepare_task(spank); });
  return 0;
}

}  // namespace railyard
