// Numbers a step's tasks in rank order. Slurm has already chosen the step's nodes and their task
// counts, and only the numbers change. A host file would have to repeat that choice beforehand.
#include <cstdlib>

#include "plugin/compat/launched_step.h"
#include "plugin/spank/barrier.h"
#include "plugin/spank/command_line.h"
#include "plugin/spank/contexts.h"
#include "plugin/spank/options.h"
#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/hints/step_order.h"

namespace railyard {
namespace {

/// mpi/pmi2 tells the tasks which of them share a node in one value of at most 1,024 bytes, with an
/// entry of up to 18 for each run of nodes.
constexpr std::size_t kMostPmiRuns = 56;

void renumber_tasks(slurm_step_layout_t& layout, std::span<const std::uint32_t> order) {
  std::uint32_t task = 0;
  std::size_t runs = 0;
  bool changed = false;
  for (std::size_t rank = 0; rank < order.size(); ++rank) {
    const std::uint32_t node = order[rank];
    const bool goes_on =
        rank > 0 && order[rank - 1] + 1 == node && layout.tasks[node - 1] == layout.tasks[node];
    runs += goes_on ? 0 : 1;
    for (std::uint32_t& id : std::span(layout.tids[node], layout.tasks[node])) {
      changed = changed || id != task;
      id = task++;
    }
  }
  // Only mpi/pmi2 reads this copy. For a block it assumes the numbers, for a plane it reads them,
  // and for an arbitrary list it says that no two tasks share a node.
  if (changed) layout.task_dist = runs <= kMostPmiRuns ? SLURM_DIST_PLANE : SLURM_DIST_ARBITRARY;
}

/// Throws InputError with the reason why the tasks keep Slurm's order.
void order_tasks(spank_t spank, const char* plan) {
  if (is_heterogeneous()) throw InputError("the job or the step is heterogeneous");
  slurm_step_layout_t* layout = launched_step_layout(spank);
  if (layout == nullptr) throw InputError("Railyard does not know this release of Slurm");
  if (has_slurm_option("distribution") ||
      (layout->task_dist & SLURM_DIST_STATE_BASE) == SLURM_DIST_ARBITRARY) {
    if (order_option().has_value()) throw InputError("the step has a distribution of its own");
    return;
  }
  if (plan == nullptr || *plan == '\0') throw InputError("the job has no plan from the controller");
  const std::vector<std::uint32_t> order =
      step_order(decode_plan(plan), expand_hostlist(layout->node_list), true);
  if (order.size() != layout->node_cnt) throw InputError("the job's plan lacks one of the nodes");
  renumber_tasks(*layout, order);
  setenv(kOrderedStepVariable, "1", 1);
}

}  // namespace
}  // namespace railyard

void railyard_client_order_tasks(spank_t spank) {
  using namespace railyard;
  without_exceptions([&] {
    std::uint32_t job = 0;
    std::uint32_t nodes = 0;
    spank_get_item(spank, S_JOB_ID, &job);
    spank_get_item(spank, S_JOB_NNODES, &nodes);
    if (nodes < 2 && !is_heterogeneous()) return;
    const char* plan = std::getenv(plan_variable(job).c_str());
    if (!order_option().value_or(plan != nullptr && asks_for_order(plan))) return;
    try {
      order_tasks(spank, plan);
    } catch (const InputError& reason) {
      slurm_spank_log("railyard: the tasks keep Slurm's order: %s", reason.what());
    }
  });
}
