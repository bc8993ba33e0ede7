#include "topo/hints/hints.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "daemon/common/this_node.h"
#include "daemon/railyard/commands.h"
#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/hints/plan.h"
#include "topo/infer/affinity.h"
#include "topo/json/json.h"
#include "topo/model/map_queries.h"
#include "topo/slurm/node_devices.h"

namespace railyard {
namespace {

struct HintsOptions {
  std::optional<std::string> node;
  std::optional<std::string> root;
  std::optional<std::string> job;
  std::optional<std::string> plan;
  std::optional<std::string> map;
  std::optional<std::string> nodes;
  std::optional<std::string> gpus;
  std::uint32_t tasks_per_node = 0;
  bool local = false;
  bool json = false;
  bool hostfile = false;
  bool print_plan = false;
};

/// The plan of a job that has `--nodes` whole, in that order.
std::string plan_from_map(const std::string& path, const std::vector<std::string>& names,
                          const Config& config) {
  if (names.empty()) throw InputError("--nodes names no node");
  const RailMap map = MapOption(path).load_marked().map;
  const NodeIndex index(map);
  Allocation allocation{.pairing_overrides = config.infer.pairing_overrides};
  std::set<std::string_view> seen;
  for (const std::string& name : names) {
    if (!is_plan_name(name))
      throw InputError(fmt::format("'{}' is not a node name", printable(name)));
    if (!seen.insert(name).second) throw InputError(fmt::format("--nodes names {} twice", name));
    allocation.nodes.push_back({name, index.find(name), ~GpuMask{0}});
  }
  return encode_plan(plan_job(map, allocation));
}

bool plan_has_node(std::string_view text, const std::string& node) try {
  return decode_plan(text).find(node) != nullptr;
} catch (const InputError&) {
  return false;
}

/// Empty when there is none.
std::string chosen_plan(const HintsOptions& options, const Environment& environment,
                        const ThisNode& node) {
  const bool from_map = options.map || options.nodes;
  if (int{from_map} + int{options.local} + int{options.plan.has_value()} +
          int{options.job.has_value()} >
      1) {
    throw InputError("give only one of --job, --plan, --local, and --map with --nodes");
  }
  if (options.local) return {};
  if (options.plan) return *options.plan;
  if (from_map) {
    return plan_from_map(options.map.value_or(node.config.map_path()),
                         options.nodes ? expand_hostlist(*options.nodes) : std::vector{node.name},
                         node.config);
  }
  const auto job =
      parse_number<std::uint32_t>(options.job ? *options.job : environment.text("SLURM_JOB_ID"));
  if (options.job && !job) throw InputError("--job takes a job id");
  const std::string_view own = job ? find_plan(environment, *job).value_or("") : "";
  if (options.job || own.empty() || plan_has_node(own, node.name)) return std::string(own);
  // Every task of a heterogeneous step finds the first part's id in SLURM_JOB_ID.
  for (const std::string& name : environment.names_starting_with(kPlanVariablePrefix)) {
    if (plan_has_node(environment.text(name), node.name))
      return std::string(environment.text(name));
  }
  return std::string(own);
}

/// The count at `position` in a list such as "2(x3),1".
std::uint32_t tasks_at(std::string_view counts, std::uint32_t position) {
  for (const std::string_view run : split(counts, ",")) {
    const auto parts = split(run, "(x)");
    const auto nodes = parts.size() == 2 ? parse_number<std::uint32_t>(parts[1]).value_or(0) : 1;
    if (position < nodes && !parts.empty())
      return parse_number<std::uint32_t>(parts[0]).value_or(1);
    position -= std::min(position, nodes);
  }
  return 1;
}

Task chosen_task(const HintsOptions& options, const HintRequest& request) {
  const Environment& environment = request.environment;
  if (options.gpus) {
    const GpuMask gpus = parse_bit_ranges(*options.gpus);
    if (gpus == 0) throw InputError("--gpus takes Slurm's GPU indices, such as 0,1 or 4-7");
    return {.gpus = gpus};
  }
  const auto number = [&](std::string_view name) {
    return parse_number<std::uint32_t>(environment.text(name)).value_or(0);
  };
  const GpuMask named = parse_bit_ranges(environment.text("SLURM_STEP_GPUS"));
  Task task = task_with_gpus(request.gpus, try_gpu_access(request.gpus), named, environment);
  // Open MPI starts one daemon on each node with srun, and then the ranks by itself.
  const bool by_mpirun = request.role == TaskRole::MpiRank;
  task.local_id = number(by_mpirun ? "OMPI_COMM_WORLD_LOCAL_RANK" : "SLURM_LOCALID");
  task.local_count =
      by_mpirun ? number("OMPI_COMM_WORLD_LOCAL_SIZE")
                : tasks_at(environment.text("SLURM_STEP_TASKS_PER_NODE"), number("SLURM_NODEID"));
  return task;
}

/// A job that has shrunk or lost a node has fewer nodes than its plan, and the script says which by
/// setting Slurm's variable anew.
std::string hostfile_of(const JobPlan& plan, const Environment& environment,
                        std::uint32_t tasks_per_node) {
  std::vector<std::string> left;
  if (environment.get("SLURM_JOB_ID") == std::to_string(plan.job_id)) {
    left = expand_hostlist(environment.text("SLURM_JOB_NODELIST"));
  }
  std::vector<std::string> names;
  for (const std::uint32_t position : step_order(plan, left, false))
    names.push_back(left[position]);
  if (names.empty()) {
    for (const PlannedNode& node : plan.nodes) names.push_back(node.name);
  }
  names.resize(std::min(names.size(), plan.nodes.size() - plan.spares));
  std::string text;
  for (const std::string& name : names) {
    for (std::uint32_t task = 0; task < tasks_per_node; ++task) text += name + "\n";
  }
  return text;
}

/// export and unset lines that any POSIX shell can eval, and then the reasons as comments. No value
/// is ever expanded.
std::string hints_as_shell(const Hints& hints, const EnvironmentChanges& changes) {
  std::string text;
  for (const std::string& name : changes.unset) text += fmt::format("unset {}\n", name);
  for (const Variable& variable : changes.set) {
    text += fmt::format("export {}={}\n", variable.name, single_quoted(variable.value));
  }
  for (const auto& [name, reason] : hints.reasons)
    text += fmt::format("# {} is {}\n", name, reason);
  for (const std::string& name : changes.kept) {
    if (std::ranges::count(hints.reasons, name, &Variable::name) > 0) continue;
    text += fmt::format("# {} keeps your own value\n", name);
  }
  return text;
}

std::string hints_as_json(const std::string& node, const Hints& hints,
                          const EnvironmentChanges& changes) {
  Json::Value root;
  root["version"] = 1;
  root["node"] = node;
  root["variables"] = Json::objectValue;
  for (const Variable& variable : changes.set) root["variables"][variable.name] = variable.value;
  root["unset"] = json_list(changes.unset);
  root["kept"] = json_list(changes.kept);
  root["reasons"] = Json::objectValue;
  for (const auto& [name, reason] : hints.reasons) root["reasons"][name] = reason;
  root["notice"] = hints.notice.empty() ? Json::Value() : hints.notice;
  root["fault"] = hints.fault.empty() ? Json::Value() : hints.fault;
  root["warning"] = hints.warning.empty() ? Json::Value() : hints.warning;
  return to_json_text(root);
}

ExitStatus print_variables(const HintsOptions& options, const Environment& environment,
                           const ThisNode& node, const std::string& plan) {
  HintRequest request = read_hint_request(node.name, node.root, environment);
  request.plan = plan;
  request.environment = environment;
  request.in_slurm = !options.map && !options.nodes;
  // mpirun's ranks on the batch host are in no step, and the rest must agree with them.
  if (environment.get("OMPI_COMM_WORLD_LOCAL_SIZE")) request.role = TaskRole::MpiRank;
  HintSettings settings = node.config.hints;
  std::optional<Inventory> inventory;
  if (options.local && override_for(settings.local_rails, node.name) == nullptr) {
    inventory = take_inventory(node);
    settings.local_rails = {likely_rails(*inventory, node.config.infer)};
  }
  try {
    request.gpus = read_gpu_layout(node.name, node.root, node.slurm_conf);
  } catch (const InputError& error) {
    print_warning(fmt::format("cannot tell the tasks' GPUs apart: {}", error.what()));
  }
  request.task = chosen_task(options, request);
  // The driver does not know all of Slurm's files, so the inventory's indices are not Slurm's.
  if (const std::size_t gpus = request.gpus.devices.size();
      inventory && gpus != 0 && gpus != inventory->gpus.size()) {
    request.task.gpus_certain = false;
  }
  const Hints hints = task_hints(request, settings);
  EnvironmentChanges changes = merge_hints(environment, hints.variables);
  changes.kept.insert(changes.kept.end(), hints.kept.begin(), hints.kept.end());
  fmt::print("{}", options.json ? hints_as_json(node.name, hints, changes)
                                : hints_as_shell(hints, changes));
  if (!hints.notice.empty()) print_warning(hints.notice);
  if (!hints.fault.empty()) {
    print_warning(fmt::format(
        "no device lists for {}: {}{}", printable(node.name), hints.fault,
        plan.empty() && !options.local ? "; outside a job, give --map or --local" : ""));
  } else if (!hints.warning.empty()) {
    print_warning(printable(hints.warning));
  }
  return hints.fault.empty() && hints.warning.empty() ? ExitStatus::Fine : ExitStatus::Findings;
}

ExitStatus run_hints(const HintsOptions& options) {
  if (int{options.json} + int{options.hostfile} + int{options.print_plan} > 1) {
    throw InputError("give only one of --json, --hostfile and --print-plan");
  }
  if (options.tasks_per_node != 0 && !options.hostfile) {
    throw InputError("--ntasks-per-node goes with --hostfile");
  }
  const ThisNode node = this_node(options.node, options.root);
  const Environment environment(environ);
  const std::string plan = chosen_plan(options, environment, node);
  if (options.plan) decode_plan(plan);
  if (!options.hostfile && !options.print_plan)
    return print_variables(options, environment, node, plan);
  if (plan.empty()) {
    print_warning("no plan from the controller; run this in a job, or give --map");
    return ExitStatus::Findings;
  }
  const JobPlan decoded = decode_plan(plan);
  fmt::print("{}", options.hostfile
                       ? hostfile_of(decoded, environment, std::max(options.tasks_per_node, 1U))
                       : encode_plan(decoded) + "\n");
  return ExitStatus::Fine;
}

}  // namespace

void add_hints_command(Command& program) {
  Command command = program.subcommand(
      "hints", "Print this node's NCCL, UCX and NVSHMEM variables, as lines for a shell");
  HintsOptions& options = command.runs(run_hints);
  command.flag("--json", options.json, "Print JSON");
  command.flag("--hostfile", options.hostfile,
               "Print the job's nodes in rank order, for mpirun or --distribution=arbitrary");
  command
      .option("--ntasks-per-node COUNT", options.tasks_per_node,
              "Lines for each node in the host file")
      .range(1, 4096);
  command.flag("--print-plan", options.print_plan,
               "Print the job's plan, for --plan on another node");
  command.option("--gpus LIST", options.gpus, "The task's GPUs, by Slurm's indices");
  command.option("--job JOBID", options.job,
                 "The part of a heterogeneous job (default: this node's)");
  command.option("--plan TEXT", options.plan, "A plan, where Slurm's environment is missing");
  command.option("--map MAP", options.map, "Plan from this map, without Slurm");
  command.option("--nodes HOSTLIST", options.nodes,
                 "The nodes to plan for, in rank order (default: this one)");
  command.flag("--local", options.local, "Go by this node's inventory alone, without a map");
  command.option("--node NAME", options.node, "Slurm's name for this node");
  command.option("--root DIR", options.root, "The folder that holds sys/");
}

}  // namespace railyard
