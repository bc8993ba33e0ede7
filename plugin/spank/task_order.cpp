// Numbers a step's tasks in rank order. Slurm has already chosen the step's nodes and their task
// counts, and only the numbers change. A host file would have to repeat that choice beforehand.
#include <cstdlib>
#include <numeric>
#include <set>

#include "plugin/compat/launched_step.h"
#include "plugin/spank/plugin.h"
#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/process.h"
#include "topo/base/strings.h"
#include "topo/hints/plan.h"

namespace railyard {
namespace {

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

}  // namespace

void prepare_step_request() {
  const std::uint32_t job = parse_number<std::uint32_t>(slurm_option("jobid")).value_or(0);
  const std::string plan = variable(plan_variable(job).c_str());
  if (has_slurm_option("async")) order_async_step(plan);
  if (has_spares(plan) && !is_heterogeneous()) exclude_spares(decode_plan(plan));
}

/// In srun, between the step's creation and its launch.
extern "C" int slurm_spank_local_user_init(spank_t spank, int, char*[]) {
  without_exceptions([&] { order_launched_step(spank); });
  return 0;
}

}  // namespace railyard
