#include <unistd.h>

#include <cstdlib>

#include "plugin/spank/barrier.h"
#include "plugin/spank/contexts.h"
#include "topo/hints/environment.h"
#include "topo/hints/plan.h"
#include "topo/hints/step_order.h"

void railyard_client_drop_hints(bool is_new_job) {
  using namespace railyard;
  without_exceptions([&] {
    const Environment environment(environ);
    std::vector<std::string> names = merge_hints(environment, {}).unset;
    if (is_new_job) {
      const std::vector<std::string> plans = environment.names_starting_with(kPlanVariablePrefix);
      names.insert(names.end(), plans.begin(), plans.end());
    }
    for (const std::string& name : names) unsetenv(name.c_str());
    unsetenv(kOrderedStepVariable);
  });
}
