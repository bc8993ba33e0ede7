#include "plugin/spank/command_line.h"

#include <dlfcn.h>
#include <slurm/spank.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "topo/base/hostlist.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

template <typename Symbol>
Symbol* command_symbol(const char* name) {
  return reinterpret_cast<Symbol*>(dlsym(RTLD_DEFAULT, name));
}

/// Looked up only when needed, so that the plugin loads into a program that lacks them.
struct OptionCalls {
  void* options = command_symbol<void>("opt");
  bool (*is_set)(void*,
                 const char*) = command_symbol<bool(void*, const char*)>("slurm_option_isset");
  char* (*get)(void*, const char*) = command_symbol<char*(void*, const char*)>("slurm_option_get");
  void (*release)(char**) = command_symbol<void(char**)>("slurm_xfree");

  bool complete() const { return options && is_set && get && release; }

  /// Empty for an option that was not given.
  std::string value(const char* name) const {
    char* text = is_set(options, name) ? get(options, name) : nullptr;
    std::string copy = text == nullptr ? "" : text;
    release(&text);
    return copy;
  }
};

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

}  // namespace

bool has_slurm_option(const char* name) {
  const OptionCalls calls;
  return calls.complete() && calls.is_set(calls.options, name);
}

std::string slurm_option(const char* name) {
  const OptionCalls calls;
  return calls.complete() ? calls.value(name) : "";
}

void set_slurm_option(const char* name, const std::string& value) {
  void* options = command_symbol<void>("opt");
  const auto set = command_symbol<int(void*, const char*, const char*, bool)>("slurm_option_set");
  if (options != nullptr && set != nullptr) set(options, name, value.c_str(), false);
}

bool asks_for_new_job() {
  return spank_context() == S_CTX_ALLOCATOR ||
         (std::getenv("SLURM_JOB_ID") == nullptr && !has_slurm_option("jobid"));
}

std::optional<JobSize> requested_size() {
  const OptionCalls calls;
  if (!calls.complete()) return std::nullopt;
  const auto count = [&](const char* name) {
    return parse_number<std::uint32_t>(calls.value(name)).value_or(0);
  };
  JobSize size{
      .gpus = counted_gpus(calls.value("gpus")),
      .gpus_per_node = std::max(
          {counted_gpus(calls.value("gpus-per-node")), gpus_among_gres(calls.value("gres")),
           counted_gpus(calls.value("gpus-per-socket")) * count("sockets-per-node")}),
      .gpus_per_task = std::max(counted_gpus(calls.value("gpus-per-task")),
                                gpus_among_gres(calls.value("tres-per-task"))),
      .tasks = count("ntasks"),
      .tasks_per_node = std::max(count("ntasks-per-node"), count("tasks-per-node"))};
  if (const auto nodes = parse_range(calls.value("nodes"))) {
    size.min_nodes = nodes->first;
    size.max_nodes = nodes->last;
  } else if (size.tasks == 0 && size.gpus == 0) {
    // The job then has just the nodes that it names, if any. Slurm reads a file of them itself.
    const std::string list = calls.value("nodelist");
    if (list.find('/') != list.npos || has_slurm_option("nodefile")) return std::nullopt;
    const std::vector<std::string> names = expand_hostlist(list);
    size.min_nodes = std::set(names.begin(), names.end()).size();
  }
  return size;
}

}  // namespace railyard
