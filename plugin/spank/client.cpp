#include <unistd.h>

#include <cstdlib>

#include "plugin/spank/barrier.h"
#include "plugin/spank/command_line.h"
#include "plugin/spank/contexts.h"
#include "topo/hints/environment.h"
#include "topo/hints/plan.h"

void railyard_client_drop_hints(bool is_new_job) {
  using namespace railyard;
  without_exceptions([&] {
    const Environment environment(environ);
    std::vector<std::string> names = merge_hints(environment, {}).unset;
    if (is_new_job) {
      const std::vector<std::string> plans = environment.names_starting_with(kPlanVariablePrefix);
      names.insert(names.end(), plans.begin(), plans.end());
    }
    const std::string marker = marker_for_exports(environment, slurm_option("export"));
    for (const std::string& name : names) unsetenv(name.c_str());
    if (!marker.empty()) setenv(std::string(kMarkerVariable).c_str(), marker.c_str(), 1);
    unsetenv(kOrderedStepVariable);
  });
}
