// In sbatch, salloc and srun: --rails and its kin, the environment that they pass on, and the order
// of a step's tasks. Slurm itself carries the options' values to the controller and the nodes.
#include <dlfcn.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <numeric>
#include <set>
#include <utility>

#include "plugin/compat/launched_step.h"
#include "plugin/spank/plugin.h"
#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/process.h"
#include "topo/base/strings.h"
#include "topo/config/config.h"
#include "topo/hints/environment.h"
#include "topo/hints/plan.h"
#include "topo/model/parallel_layout.h"
#include "topo/slurm/slurm_conf.h"

// In C++, a constant is seen from outside only if it is declared so.
extern const char plugin_name[], plugin_type[];
extern const unsigned int plugin_version, spank_plugin_version;
SPANK_PLUGIN(railyard, 1)

namespace railyard {
namespace {

// Slurm's own options, as the command has read them from its arguments, its environment and #SBATCH
// lines. SPANK does not give them, so these ask as a cli_filter plugin would.

/// Looked up by name, so that the plugin loads into a program that lacks them.
struct SlurmOptions {
  template <typename Symbol>
  static Symbol* find(const char* name) {
    return reinterpret_cast<Symbol*>(dlsym(RTLD_DEFAULT, name));
  }

  void* all = find<void>("opt");
  bool (*is_set)(void*, const char*) = find<bool(void*, const char*)>("slurm_option_isset");
  char* (*get)(void*, const char*) = find<char*(void*, const char*)>("slurm_option_get");
  int (*set)(void*, const char*, const char*,
             bool) = find<int(void*, const char*, const char*, bool)>("slurm_option_set");
  void (*release)(char**) = find<void(char**)>("slurm_xfree");

  bool complete() const { return all && is_set && get && release; }
};

const SlurmOptions& slurm_options() {
  static const SlurmOptions kOptions;
  return kOptions;
}

/// `name` is the long one, without dashes. False too where the command cannot be asked.
bool has_slurm_option(const char* name) {
  const SlurmOptions& options = slurm_options();
  return options.complete() && options.is_set(options.all, name);
}

/// Its value. Empty if it was not given, or the command cannot be asked.
std::string slurm_option(const char* name) {
  if (!has_slurm_option(name)) return {};
  char* text = slurm_options().get(slurm_options().all, name);
  std::string copy = text == nullptr ? "" : text;
  slurm_options().release(&text);
  return copy;
}

/// As if the user had given it.
void set_slurm_option(const char* name, const std::string& value) {
  const SlurmOptions& options = slurm_options();
  if (options.complete() && options.set) options.set(options.all, name, value.c_str(), false);
}

/// Of the part of the job whose options were read last. Empty where the command cannot be asked,
/// and where Slurm will say what is wrong with the size.
std::optional<JobSize> requested_size() try {
  if (!slurm_options().complete()) return std::nullopt;
  const auto count = [&](const char* name) {
    return parse_number<std::uint32_t>(slurm_option(name)).value_or(0);
  };
  JobSize size{
      .gpus = counted_gpus(slurm_option("gpus")),
      .gpus_per_node = std::max(
          {counted_gpus(slurm_option("gpus-per-node")), gpus_among_gres(slurm_option("gres")),
           counted_gpus(slurm_option("gpus-per-socket")) * count("sockets-per-node")}),
      .gpus_per_task = std::max(counted_gpus(slurm_option("gpus-per-task")),
                                gpus_among_gres(slurm_option("tres-per-task"))),
      .tasks = count("ntasks"),
      .tasks_per_node = std::max(count("ntasks-per-node"), count("tasks-per-node"))};
  if (const auto nodes = parse_range(slurm_option("nodes"))) {
    size.min_nodes = nodes->first;
    size.max_nodes = nodes->last;
  } else if (size.tasks == 0 && size.gpus == 0) {
    // The job then has just the nodes that it names, if any. Slurm reads a file of them itself.
    const std::string list = slurm_option("nodelist");
    if (list.find('/') != list.npos || has_slurm_option("nodefile")) return std::nullopt;
    const std::vector<std::string> names = expand_hostlist(list);
    size.min_nodes = std::set(names.begin(), names.end()).size();
  }
  return size;
} catch (const InputError&) {
  return std::nullopt;
}

// Railyard's options.

constexpr std::string_view kInheritedPrefix = "SLURM_SPANK_";

/// An option that is about one part of one job. Slurm hands a job's options down to its steps, to
/// the jobs that it submits, and to the later parts of a heterogeneous job.
template <typename Value>
struct PartOption {
  /// The variable in which Slurm does that.
  const char* inherited;
  /// For the part whose options are being read.
  Value value{};
  /// For any part, or by inheritance.
  bool given = false;

  /// Whether the option was written for this part. Else Slurm passes the variable itself.
  bool note(const char* argument) {
    given = true;
    return argument != std::getenv(inherited);
  }

  /// Ends the part, and keeps it from getting an earlier one's value.
  Value take(spank_t spank) {
    if (given && !value) {
      spank_job_control_unsetenv(spank, inherited + kInheritedPrefix.size());
    }
    return std::exchange(value, {});
  }
};

constexpr const char* kLayoutOption = "--rails-layout";
constexpr const char* kInheritedOrder = "SLURM_SPANK__SLURM_SPANK_OPTION_railyard_rails_order";
constexpr const char* kInheritedImmediate = "SLURM_SPANK__SLURM_SPANK_OPTION_railyard_immediate";

std::optional<bool> order_given;
PartOption<std::optional<ParallelLayout>> layout_option{
    "SLURM_SPANK__SLURM_SPANK_OPTION_railyard_rails_layout"};
PartOption<std::uint16_t> segment_option{"SLURM_SPANK__SLURM_SPANK_OPTION_railyard_rails_segment"};
PartOption<std::uint16_t> spares_option{"SLURM_SPANK__SLURM_SPANK_OPTION_railyard_rails_spares"};
PartOption<std::optional<JobSignal>> signal_option{
    "SLURM_SPANK__SLURM_SPANK_OPTION_railyard_rails_signal"};
int parts_read = 0;

/// What --rails-order says, or else true after --rails-layout. An srun inherits both from its job.
std::optional<bool> order_option() {
  return order_given || !layout_option.given ? order_given : std::optional(true);
}

/// Once srun's options are read: the job or the step has several parts.
bool is_heterogeneous() { return parts_read > 1 || std::getenv("SLURM_HET_SIZE") != nullptr; }

/// `text` is what the user gave.
[[noreturn]] void refuse_value(const char* option, const char* expected, std::string_view text) {
  throw InputError(fmt::format("{} takes {}, not '{}'", option, expected, text.substr(0, 64)));
}

void check_rails(std::string_view word) {
  if (word == "auto" || word == "now" || word == "strict" || word == "off") return;
  refuse_value("--rails", "auto, now, strict or off", word);
}

void note_order(std::string_view word) {
  // Slurm hands down an option that has no value as "(null)".
  order_given = word.empty() || word == "(null)" || word == "yes";
  if (!*order_given && word != "no") refuse_value("--rails-order", "yes, no or no value", word);
}

void note_layout(const char* text) {
  if (!layout_option.note(text)) return;
  layout_option.value = with_subject(kLayoutOption, [&] { return parse_layout(text); });
}

void note_segment(const char* text) {
  if (!segment_option.note(text)) return;
  segment_option.value = parse_number<std::uint16_t>(text).value_or(0);
  if (segment_option.value == 0) refuse_value("--rails-segment", "a number of nodes", text);
}

void note_spares(const char* text) {
  if (!spares_option.note(text)) return;
  const auto count = parse_number<std::uint16_t>(text);
  spares_option.value = count.value_or(0);
  if (!count) refuse_value("--rails-spares", "a number of nodes", text);
}

void note_signal(const char* text) {
  if (!signal_option.note(text)) return;
  signal_option.value = parse_job_signal(text);
  if (!signal_option.value) {
    refuse_value("--rails-signal", "a signal's name or number, such as USR1 or B:USR1", text);
  }
  const bool has_script = spank_context() == S_CTX_ALLOCATOR &&
                          std::string_view(program_invocation_short_name) != "salloc";
  if (signal_option.value->to_batch_shell && !has_script) {
    throw InputError("--rails-signal: only sbatch has a batch shell; leave out the B:");
  }
}

/// On a node the job has been placed already, and an error would only fail it.
template <auto Note>
int in_client(int /*tag*/, const char* argument, int remote) {
  return remote != 0 || without_exceptions([&] { Note(argument ? argument : ""); }) ? 0 : -1;
}

int note_probe(int /*tag*/, const char* /*argument*/, int /*remote*/) {
  probe_option_given = true;
  return 0;
}

void register_options(spank_t spank) {
  enum Value { None, Required, Optional };
  const auto add = [&](const char* name, Value value, const char* value_name, spank_opt_cb_f note,
                       const char* usage) {
    // Slurm copies these texts, although it does not declare them constant.
    spank_option option{const_cast<char*>(name),
                        const_cast<char*>(value_name),
                        const_cast<char*>(usage),
                        value,
                        0,
                        note};
    spank_option_register(spank, &option);
  };
  add("rails", Required, "auto|now|strict|off", in_client<check_rails>,
      "Placement on the fabric's rails: wait briefly for a better one (auto, the default), never "
      "wait (now), wait for the best one (strict), or leave it to Slurm (off).");
  add("rails-probe", None, nullptr, note_probe,
      "Test the job's rails between its nodes before the batch script runs.");
  add("rails-order", Optional, "yes|no", in_client<note_order>,
      "Number each step's tasks along the cabling, not by node name.");
  add("rails-layout", Required, "SPEC", in_client<note_layout>,
      "Place and order the nodes for a parallel layout such as tp=8,dp=16,pp=4, fastest-varying "
      "dimension first.");
  add("rails-segment", Required, "NODES", in_client<note_segment>,
      "Give the job its nodes in pieces of this size, each inside one NVLink domain.");
  add("rails-spares", Required, "NODES", in_client<note_spares>,
      "Keep so many of the job's nodes spare: those that fit worst.");
  add("rails-signal", Required, "[B:]SIGNAL", in_client<note_signal>,
      "Send this signal to the job's steps, or with B: to its batch shell, when a fault begins on "
      "the job's paths.");
}

/// Whether the command asks for a job, and not for a step of one.
bool asks_for_new_job() {
  return spank_context() == S_CTX_ALLOCATOR ||
         (std::getenv("SLURM_JOB_ID") == nullptr && !has_slurm_option("jobid"));
}

void require_node_counts_fit(const JobSize& size, std::uint64_t segment) {
  if (size.spares > 0 && size.spares >= size.min_nodes) {
    throw InputError("--rails-spares are some of the job's nodes; ask for more with --nodes");
  }
  if (segment == 0 || size.max_nodes == 0) return;
  if ((size.max_nodes - size.spares) % segment > size.max_nodes - size.min_nodes) {
    throw InputError(fmt::format("the job's number of nodes{} is not a multiple of --rails-segment",
                                 size.spares == 0 ? "" : ", less its spares,"));
  }
}

/// Only a job can have a layout or spares.
void check_step_options(const std::optional<ParallelLayout>& layout, std::uint16_t spares) {
  const char* jobs_layout = std::getenv(layout_option.inherited);
  const char* jobs_spares = std::getenv(spares_option.inherited);
  if (layout && (jobs_layout == nullptr || parse_layout(jobs_layout) != *layout)) {
    slurm_spank_log(
        "railyard: a step keeps its job's rank order; give --rails-layout to sbatch or salloc");
  }
  if (spares > 0 && (jobs_spares == nullptr || std::to_string(spares) != jobs_spares)) {
    slurm_spank_log(
        "railyard: a step has its job's spares; give --rails-spares to sbatch or salloc");
  }
}

/// After the options of each part of the job. Throws InputError if its layout, its segments or its
/// spares do not fit its size.
void check_options(spank_t spank) {
  ++parts_read;
  // The job's record does not show this option.
  if (asks_for_new_job() && has_slurm_option("immediate")) {
    spank_job_control_setenv(spank, kInheritedImmediate + kInheritedPrefix.size(), "1", 1);
  }
  const std::optional<ParallelLayout> layout = layout_option.take(spank);
  const std::uint16_t segment = segment_option.take(spank);
  const std::uint16_t spares = spares_option.take(spank);
  if (signal_option.take(spank) && !asks_for_new_job()) {
    slurm_spank_log(
        "railyard: a step has its job's signal; give --rails-signal to sbatch or salloc");
  }
  if (!layout && segment == 0 && spares == 0) return;
  if (!asks_for_new_job())
    return with_subject(kLayoutOption, [&] { check_step_options(layout, spares); });
  std::optional<JobSize> size = requested_size();
  if (!size) return;
  size->spares = spares;
  require_node_counts_fit(*size, segment);
  if (layout) with_subject(kLayoutOption, [&] { require_fit(*layout, *size); });
}

/// Takes this node's hints out of the command's environment, so that they reach no other node, not
/// even one without the plugin. A new job also loses its parent's plan.
void drop_hints() {
  const Environment environment(environ);
  std::vector<std::string> names = merge_hints(environment, {}).unset;
  if (spank_context() == S_CTX_ALLOCATOR) {
    const std::vector<std::string> plans = environment.names_starting_with(kPlanVariablePrefix);
    names.insert(names.end(), plans.begin(), plans.end());
  }
  const std::string marker = marker_for_exports(environment, slurm_option("export"));
  for (const std::string& name : names) unsetenv(name.c_str());
  if (!marker.empty()) setenv(std::string(kMarkerVariable).c_str(), marker.c_str(), 1);
  unsetenv(kOrderedStepVariable);
}

// Numbers a step's tasks in rank order. Slurm has already chosen the step's nodes and their task
// counts, and only the numbers change. A host file would have to repeat that choice beforehand.

constexpr const char* kOwnDistribution = "the step has a distribution of its own";

void say_order_is_kept(const char* reason) {
  slurm_spank_log("railyard: the tasks keep Slurm's order: %s", reason);
}

void renumber_tasks(slurm_step_layout_t& layout, std::span<const std::uint32_t> order) {
  std::uint32_t task = 0;
  for (const std::uint32_t node : order) {
    for (std::uint32_t& id : std::span(layout.tids[node], layout.tasks[node])) id = task++;
  }
  // Only mpi/pmi2 reads this copy. For a block it assumes the numbers, for a plane it reads them.
  layout.task_dist = SLURM_DIST_PLANE;
}

/// Returns whether it did. Throws InputError with a reason that the user should hear.
bool order_tasks(slurm_step_layout_t* layout, std::string_view plan) {
  if (is_heterogeneous()) throw InputError("the job or the step is heterogeneous");
  if (layout == nullptr) throw InputError("Railyard does not know this release of Slurm");
  if (has_slurm_option("distribution") ||
      (layout->task_dist & SLURM_DIST_STATE_BASE) == SLURM_DIST_ARBITRARY) {
    if (order_option().has_value()) throw InputError(kOwnDistribution);
    return false;
  }
  if (plan.empty()) throw InputError("the job has no plan from the controller");
  const std::vector<std::uint32_t> order =
      step_order(decode_plan(plan), expand_hostlist(layout->node_list), true);
  if (order.size() != layout->node_cnt) throw InputError("the job's plan lacks one of the nodes");
  if (variable("SLURM_MPI_TYPE") == "pmi2" &&
      !fits_pmi_mapping(order, {layout->tasks, layout->node_cnt})) {
    throw InputError("PMI-2 has no room for the list of nodes in rank order; use --mpi=pmix");
  }
  renumber_tasks(*layout, order);
  setenv(kOrderedStepVariable, "1", 1);
  return true;
}

/// From 26.05 Slurm has an ordered job's rank order, and lays out every block by it.
void restore_order_of_names(slurm_step_layout_t* layout) {
  if (layout == nullptr || is_heterogeneous() ||
      (layout->task_dist & SLURM_DIST_NODEMASK) != SLURM_DIST_NODEBLOCK) {
    return;
  }
  std::vector<std::uint32_t> order(layout->node_cnt);
  std::iota(order.begin(), order.end(), 0);
  renumber_tasks(*layout, order);
}

/// srun never sees such a step's layout, so it can only ask for a block.
void order_async_step(std::string_view plan) {
  if (!order_option().value_or(asks_for_order(plan)) || slurm_option("nodes") == "1") return;
  if (has_slurm_option("distribution") || std::getenv("SLURM_HOSTFILE") != nullptr) {
    if (order_option().has_value()) say_order_is_kept(kOwnDistribution);
  } else if (asks_for_order(plan)) {
    set_slurm_option("distribution", "block");
  } else {
    say_order_is_kept("an --async step has rank order only if its job has");
  }
}

/// A smaller step is left to Slurm, since it may run beside others and have to use a spare.
void exclude_spares(const JobPlan& plan) {
  const std::uint64_t wanted = parse_range(slurm_option("nodes")).value_or(Range{}).last;
  if (wanted < plan.nodes.size() - plan.spares || wanted >= plan.nodes.size()) return;
  if (has_slurm_option("nodelist") || has_slurm_option("relative") ||
      std::getenv("SLURM_HOSTFILE") != nullptr) {
    return;
  }
  const std::vector<std::string> named = expand_hostlist(slurm_option("exclude"));
  std::set<std::string> excluded(named.begin(), named.end());
  std::vector<std::string> nodes = expand_hostlist(current_nodes_of(plan.job_id));
  std::erase_if(nodes, [&](const std::string& node) { return excluded.contains(node); });
  const std::vector<std::uint32_t> order = step_order(plan, nodes, false);
  if (order.size() < wanted) return;
  // srun takes the rest from a list that still has the nodes which the job has lost.
  for (const PlannedNode& node : plan.nodes) excluded.insert(node.name);
  for (const std::uint32_t at : std::span(order).first(wanted)) excluded.erase(nodes[at]);
  set_slurm_option("exclude", compress_hostlist(std::vector(excluded.begin(), excluded.end())));
}

/// Numbers the tasks in rank order if the job, the step or the site asks for that, or says in one
/// line why it cannot.
void order_launched_step(spank_t spank) {
  std::uint32_t job = 0;
  std::uint32_t nodes = 0;
  spank_get_item(spank, S_JOB_ID, &job);
  spank_get_item(spank, S_JOB_NNODES, &nodes);
  if (nodes < 2 && !is_heterogeneous()) return;
  const std::string plan = variable(plan_variable(job).c_str());
  try {
    if (order_option().value_or(asks_for_order(plan)) &&
        order_tasks(launched_step_layout(spank), plan)) {
      return;
    }
  } catch (const InputError& reason) {
    say_order_is_kept(reason.what());
  }
  if (asks_for_order(plan)) restore_order_of_names(launched_step_layout(spank));
}

/// Before srun asks for a step of an existing job: keeps a step of the job's working size off the
/// spares, and gives an --async one the rank order, since Slurm launches that without srun.
void prepare_step_request() {
  const std::uint32_t job = parse_number<std::uint32_t>(slurm_option("jobid")).value_or(0);
  const std::string plan = variable(plan_variable(job).c_str());
  if (has_slurm_option("async")) order_async_step(plan);
  if (has_spares(plan) && !is_heterogeneous()) exclude_spares(decode_plan(plan));
}

}  // namespace

extern "C" int slurm_spank_init(spank_t spank, int count, char* arguments[]) {
  const spank_context_t context = spank_context();
  if (context != S_CTX_LOCAL && context != S_CTX_ALLOCATOR && context != S_CTX_REMOTE) return 0;
  register_options(spank);
  if (context == S_CTX_REMOTE) {
    without_exceptions([&] { load_step_config(std::span(arguments, count)); });
  } else if (context == S_CTX_ALLOCATOR || std::getenv("SLURM_JOB_ID") == nullptr) {
    // A new job does not take the order, the layout or the signal of the job that submits it.
    for (const char* name :
         {kInheritedOrder, kInheritedImmediate, layout_option.inherited, segment_option.inherited,
          spares_option.inherited, signal_option.inherited}) {
      unsetenv(name);
    }
  }
  return 0;
}

extern "C" int slurm_spank_init_post_opt(spank_t spank, int, char*[]) {
  if (spank_context() != S_CTX_LOCAL && spank_context() != S_CTX_ALLOCATOR) return 0;
  without_exceptions(drop_hints);
  // Slurm ignores the failure of an optional plugin, and would submit the job.
  if (!without_exceptions([&] { check_options(spank); })) std::exit(EXIT_FAILURE);
  if (!asks_for_new_job()) without_exceptions(prepare_step_request);
  return 0;
}

/// In srun, between the step's creation and its launch.
extern "C" int slurm_spank_local_user_init(spank_t spank, int, char*[]) {
  without_exceptions([&] { order_launched_step(spank); });
  return 0;
}

}  // namespace railyard
