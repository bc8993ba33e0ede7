// --rails and its kin, and the environment that sbatch, salloc and srun pass on. Slurm itself
// carries the options' values to the controller and the nodes.
#include <dlfcn.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <set>
#include <utility>

#include "plugin/spank/plugin.h"
#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/config/job_signal.h"
#include "topo/hints/environment.h"
#include "topo/hints/plan.h"
#include "topo/model/parallel_layout.h"

// In C++, a constant is seen from outside only if it is declared so.
extern const char plugin_name[], plugin_type[];
extern const unsigned int plugin_version, spank_plugin_version;
SPANK_PLUGIN(railyard, 1)

namespace railyard {
namespace {

/// Looked up by name, so that the plugin loads into a program that lacks them.
struct SlurmOptions {
  template <typename Symbol>
  static Symbol* find(const char* name) {
    return reinterpret_cast<Symbol*>(dlsym(RTLD_DEFAULT, name));
  }

  void* all = find<void>("opt");
  bool (*is_set)(void*, const char*) = find<bool(void*, const char*)>("slurm_option_isset");
  char* (*get)(void*, const char*) = find<char*(void*, const char*)>("slurm_option_get");
  void (*release)(char**) = find<void(char**)>("slurm_xfree");

  bool complete() const { return all && is_set && get && release; }
};

const SlurmOptions& slurm_options() {
  static const SlurmOptions kOptions;
  return kOptions;
}

/// The sum of a list such as "8" or "a100:4,h100:2".
std::uint64_t counted_gpus(std::string_view list) {
  std::uint64_t sum = 0;
  for (const std::string_view item : split(list, ",")) {
    sum += parse_number<std::uint32_t>(item.substr(item.find_last_of(":=") + 1)).value_or(1);
  }
  return sum;
}

/// The GPUs of a list such as "gres:gpu:a100:4,gres/nic:1,gpu".
std::uint64_t gpus_among_gres(std::string_view list) {
  std::uint64_t sum = 0;
  for (std::string_view item : split(list, ",")) {
    if (item.starts_with("gres:") || item.starts_with("gres/")) item.remove_prefix(5);
    if (item.substr(0, item.find_first_of(":=")) == "gpu") sum += counted_gpus(item);
  }
  return sum;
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

constexpr const char* kInheritedOrder = "SLURM_SPANK__SLURM_SPANK_OPTION_railyard_rails_order";
constexpr const char* kInheritedImmediate = "SLURM_SPANK__SLURM_SPANK_OPTION_railyard_immediate";

bool probe_given = false;
std::optional<bool> order_given;
PartOption<std::optional<ParallelLayout>> layout_option{
    "SLURM_SPANK__SLURM_SPANK_OPTION_railyard_rails_layout"};
PartOption<std::uint16_t> segment_option{"SLURM_SPANK__SLURM_SPANK_OPTION_railyard_rails_segment"};
PartOption<std::uint16_t> spares_option{"SLURM_SPANK__SLURM_SPANK_OPTION_railyard_rails_spares"};
PartOption<std::optional<JobSignal>> signal_option{
    "SLURM_SPANK__SLURM_SPANK_OPTION_railyard_rails_signal"};
int parts_read = 0;

/// `text` is what the user gave.
[[noreturn]] void refuse_value(const char* option, const char* expected, std::string_view text) {
  throw InputError(fmt::format("{} takes {}, not '{}'", option, expected, text.substr(0, 64)));
}

/// Puts the option's name before an error.
void about_layout(auto body) try { body(); } catch (const InputError& error) {
  throw InputError(std::string("--rails-layout: ") + error.what());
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
  if (layout_option.note(text)) about_layout([&] { layout_option.value = parse_layout(text); });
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
  probe_given = true;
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
  if (!asks_for_new_job()) return about_layout([&] { check_step_options(layout, spares); });
  std::optional<JobSize> size = requested_size();
  if (!size) return;
  size->spares = spares;
  require_node_counts_fit(*size, segment);
  if (layout) about_layout([&] { require_fit(*layout, *size); });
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

}  // namespace

bool has_slurm_option(const char* name) {
  const SlurmOptions& options = slurm_options();
  return options.complete() && options.is_set(options.all, name);
}

std::string slurm_option(const char* name) {
  if (!has_slurm_option(name)) return {};
  char* text = slurm_options().get(slurm_options().all, name);
  std::string copy = text == nullptr ? "" : text;
  slurm_options().release(&text);
  return copy;
}

void set_slurm_option(const char* name, const std::string& value) {
  const auto set =
      SlurmOptions::find<int(void*, const char*, const char*, bool)>("slurm_option_set");
  if (slurm_options().complete() && set != nullptr)
    set(slurm_options().all, name, value.c_str(), false);
}

bool probe_option_given() { return probe_given; }

std::optional<bool> order_option() {
  return order_given || !layout_option.given ? order_given : std::optional(true);
}

bool is_heterogeneous() { return parts_read > 1 || std::getenv("SLURM_HET_SIZE") != nullptr; }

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

}  // namespace railyard
