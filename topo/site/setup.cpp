#include "topo/site/setup.h"

#include <fmt/core.h>

#include "topo/base/strings.h"
#include "topo/site/edits.h"

namespace railyard {
namespace {

std::string describe_edit(const Edit& edit) {
  const std::string where =
      edit.replaces ? "Replace " + edit.replaces->place() + " with" : "Add to " + edit.file;
  return fmt::format("{}:\n    {}\n   {}", where, printable(edit.text), edit.reason);
}

}  // namespace

std::string setup_instructions(const SiteFiles& site) {
  std::vector<std::string> steps;
  const std::vector<Edit> edits = needed_edits(site);
  if (!site.has_railyard_conf && !edits.empty()) {
    steps.push_back(describe_edit({site.railyard_conf, std::nullopt, "Mode=shadow",
                                   "Railyard then records its choices and changes nothing. Set "
                                   "Mode=on once you like them; that needs no restart."}));
  }
  if (uses_tree(site) && site.topology.lines.empty()) {
    steps.push_back(fmt::format(
        "Once railyardd has published a map, run:\n    {}\n   Copy the file to wherever slurm.conf "
        "goes. topology/tree does not start without it.",
        topology_command(site)));
  }
  for (const Edit& edit : edits) steps.push_back(describe_edit(edit));
  if (steps.empty()) return "Slurm's files need no change. `railyard doctor` checks the rest.\n";

  steps.emplace_back(
      "Restart slurmctld, then each slurmd; running jobs go on. Then run `railyard doctor`.");
  std::string text;
  for (std::size_t step = 0; step < steps.size(); ++step) {
    text += fmt::format("{}{}. {}\n", step > 0 ? "\n" : "", step + 1, steps[step]);
  }
  return text;
}

}  // namespace railyard
