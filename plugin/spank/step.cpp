#include <array>
#include <cstdlib>
#include <span>

#include "plugin/compat/task_environment.h"
#include "plugin/spank/barrier.h"
#include "plugin/spank/contexts.h"
#include "plugin/spank/options.h"
#include "plugin/spank/probe.h"
#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/config/config.h"
#include "topo/hints/environment.h"
#include "topo/hints/hints.h"
#include "topo/slurm/task_devices.h"
#include "topo/slurm/trusted_files.h"

namespace railyard {
namespace {

/// One slurmstepd serves one step, and its tasks inherit this.
struct StepState {
  /// Empty where railyard.conf is bad. Later also where Mode is not on for the job.
  std::optional<Config> config;
  std::string slurm_conf;
  /// Without the views of an environment, which do not last.
  HintRequest request;
  GpuLayout gpus;
};

StepState step_state;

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

/// For a task of which nothing is known.
HintRequest step_request(spank_t spank, const Environment& environment) {
  HintRequest request = step_state.request;
  request.plan = find_plan(environment, step_item<std::uint32_t>(spank, S_JOB_ID)).value_or("");
  request.environment = environment;
  return request;
}

Hints hints_for_task(spank_t spank, const Environment& environment, const HintSettings& settings) {
  const auto job_id = step_item<std::uint32_t>(spank, S_JOB_ID);
  HintRequest request = step_request(spank, environment);
  const TaskGpus gpus = task_gpus_here(step_state.gpus, named_gpus(spank), environment);
  request.task = {.gpus = gpus.mask,
                  .local_id = static_cast<std::uint32_t>(step_item<int>(spank, S_TASK_ID)),
                  .local_count = step_item<std::uint32_t>(spank, S_JOB_LOCAL_TASK_COUNT),
                  .gpus_certain = gpus.certain};
  Hints hints = task_hints(request, settings);
  if (!hints.fault.empty() && request.task.local_id == 0) {
    slurm_info("railyard: no hints for job %u on %s: %s", job_id, request.node.c_str(),
               hints.fault.c_str());
  }
  if (!hints.warning.empty() && request.task.local_id == 0) {
    slurm_spank_log("railyard: %s", hints.warning.c_str());
  }
  if (!hints.notice.empty() && step_item<std::uint32_t>(spank, S_TASK_GLOBAL_ID) == 0) {
    slurm_spank_log("railyard: %s", hints.notice.c_str());
  }
  return hints;
}

void load_step_config(std::span<char*> arguments) {
  // This is slurmd's environment, not the job's.
  step_state.slurm_conf = default_slurm_conf();
  std::string path = config_path_beside(step_state.slurm_conf);
  for (const std::string_view argument : arguments) {
    if (argument.starts_with("conf=/")) {
      path = argument.substr(argument.find('/'));
    } else {
      slurm_info("railyard: ignoring '%s' in plugstack.conf; expected conf=/PATH", argument.data());
    }
  }
  try {
    require_as_trusted_as_slurm(path);
    step_state.config = load_config(path);
  } catch (const InputError& error) {
    slurm_info("railyard: no hints: %s", error.what());
  }
}

void read_step_node(spank_t spank) {
  std::optional<Config>& config = step_state.config;
  if (!config) return;
  const Environment environment(step_item<char**>(spank, S_JOB_ENV));
  const JobPolicy policy = config->policy_for(environment.get("SLURM_JOB_PARTITION").value_or(""),
                                              environment.get("SLURM_JOB_QOS").value_or(""));
  if (policy.mode != Mode::On) return config.reset();
  const char* node = std::getenv("SLURMD_NODENAME");
  if (node == nullptr) return;
  const std::string root = for_node(config->hints.node_root, node);
  HintRequest& request = step_state.request;
  request = read_hint_request(node, root, environment);
  request.role = role_of_tasks(spank);
  request.in_step = in_step(spank);
  if (named_gpus(spank) == 0) return;
  try {
    step_state.gpus = read_gpu_layout(node, root, step_state.slurm_conf);
    add_gpus(step_state.gpus, true, request);
  } catch (const InputError& error) {
    slurm_info("railyard: cannot tell the tasks' GPUs apart: %s", error.what());
  }
}

/// Leaves `environment` stale.
void set_hints(spank_t spank, const Environment& environment, const Hints& hints) {
  const EnvironmentChanges changes = merge_hints(environment, hints.variables);
  std::vector<Variable> added;
  std::vector<Variable> changed;
  for (const Variable& variable : changes.set) {
    const auto present = environment.get(variable.name);
    if (present != variable.value) (present ? changed : added).push_back(variable);
  }
  for (const std::string& name : changes.unset) spank_unsetenv(spank, name.c_str());
  for (const auto& [name, value] : changed) change_variable(spank, name.c_str(), value.c_str());
  for (const auto& [name, value] : added) spank_setenv(spank, name.c_str(), value.c_str(), 1);
}

/// A node's tasks inherit these variables, and change only the few that differ.
void prepare_step(spank_t spank) {
  if (!step_state.config) return;
  const Environment environment(step_item<char**>(spank, S_JOB_ENV));
  set_hints(spank, environment,
            task_hints(step_request(spank, environment), step_state.config->hints));
}

void prepare_task(spank_t spank) {
  const std::optional<Config>& config = step_state.config;
  const Environment environment(step_item<char**>(spank, S_JOB_ENV));
  set_hints(spank, environment,
            config ? hints_for_task(spank, environment, config->hints) : Hints{});
  probe_before_script(spank);
}

}  // namespace
}  // namespace railyard

void railyard_step_load_config(int count, char* arguments[]) {
  railyard::without_exceptions([&] { railyard::load_step_config(std::span(arguments, count)); });
}

void railyard_step_read_node(spank_t spank) {
  railyard::without_exceptions([&] { railyard::read_step_node(spank); });
}

void railyard_step_prepare(spank_t spank) {
  railyard::without_exceptions([&] { railyard::prepare_step(spank); });
}

void railyard_step_plan_probe(spank_t spank) {
  using namespace railyard;
  without_exceptions([&] {
    const std::optional<Config>& config = step_state.config;
    if (config) plan_probe(spank, config->probe, probe_option_given());
  });
}

void railyard_step_task_is_confined() { railyard::note_task_is_confined(); }

void railyard_step_fork_probe(spank_t spank) { railyard::fork_probe(spank); }

void railyard_step_prepare_task(spank_t spank) {
  railyard::without_exceptions([&] { railyard::prepare_task(spank); });
}
