#include "topo/site/setup.h"

#include <fmt/format.h>

#include "topo/base/error.h"
#include "topo/base/shell.h"
#include "topo/base/strings.h"
#include "topo/config/config.h"
#include "topo/site/edits.h"
#include "topo/slurm/prolog.h"

namespace railyard {
namespace {

// Unlike printable(), it keeps the other letters that a path may have.
std::string without_control_characters(std::string text) {
  for (char& c : text) {
    if (static_cast<unsigned char>(c) < ' ' || c == '\x7f') c = ' ';
  }
  return text;
}

std::string setup_step(const std::string& what, const std::string& text, const std::string& why) {
  return fmt::format("{}:\n    {}{}{}", what, without_control_characters(text),
                     why.empty() ? "" : "\n   ", why);
}

void add_edit_steps(const Edit& edit, std::vector<std::string>& steps) {
  if (!edit.replaces)
    return steps.push_back(setup_step("Add to " + edit.file, edit.text, edit.reason));
  const SlurmConfLine& line = *edit.replaces;
  steps.push_back(setup_step("Replace " + line.place() + " with", edit.text, edit.reason));
  // The numbers of the lines below stay as they are.
  for (std::size_t number = line.number + 1; number <= line.number + line.continuations; ++number) {
    steps.push_back(setup_step(fmt::format("Replace {}:{} with", line.file, number),
                               "# now part of the line above", ""));
  }
}

void add_prolog_step(const SiteFiles& site, const Config& config, std::vector<std::string>& steps) {
  const PrologDoubts doubts = doubt_prologs(site.slurm, config);
  if (doubts.scripts().empty()) return;
  steps.push_back(setup_step(
      fmt::format("On every node, begin the Prolog {} with", doubts.scripts()),
      std::string(kPrologGuard),
      "railyardd starts steps on busy nodes too, and Slurm runs the Prolog for them but never the "
      "Epilog. railyardd starts none until it sees this line on its own host, or "
      "railyard.conf has PrologIsSafe=yes."));
}

std::string numbered_steps(const std::vector<std::string>& steps) {
  std::string text;
  for (std::size_t step = 0; step < steps.size(); ++step) {
    text += fmt::format("{}{}. {}\n", step > 0 ? "\n" : "", step + 1, steps[step]);
  }
  return text;
}

void require_supported_select_type(const SiteFiles& site) {
  const std::string type = select_type(site);
  if (type.empty() || type == "cons_tres" || type == "cons_res" || type == "linear") return;
  throw InputError(fmt::format(
      "{}: Railyard works inside select/cons_tres, and cannot tell how to get there from select/{}",
      site.slurm.find("SelectType")->place(), printable(type)));
}

}  // namespace

std::string setup_instructions(const SiteFiles& site) {
  require_supported_select_type(site);
  const Config config = load_config(site.railyard.path);
  const std::vector<Edit> edits = needed_edits(site);
  std::vector<std::string> steps;
  if (const std::optional<Edit> edit = shadow_mode_edit(site)) add_edit_steps(*edit, steps);
  add_prolog_step(site, config, steps);
  const bool needs_tree =
      uses_tree(site) && (topology_type(site) != "tree" || site.topology.lines.empty());
  if (edits.empty() && !needs_tree) {
    if (!steps.empty()) return numbered_steps(steps);
    return "Slurm's files need no change. `railyard doctor` checks the rest.\n";
  }
  if (needs_tree) {
    steps.push_back(setup_step(
        "Start railyardd. Once it has published a map, run",
        topology_command(site, config.map_path()),
        "Go on only when this has succeeded. topology/tree does not start without the file, and "
        "refuses jobs under one that is out of date."));
  }
  if (!has_our_plugin_dir(site)) {
    steps.push_back(setup_step(
        "On every host that reads slurm.conf and lacks the railyard package, run",
        fmt::format("(umask 022 && mkdir -p {})", single_quoted(site.controller_plugin_dir())),
        "Slurm's daemons and commands stop on a PluginDir folder that does not exist."));
  }
  const bool loses_jobs = select_type(site) == "linear";
  if (loses_jobs) {
    steps.emplace_back(
        "Stop jobs from starting, as with a maintenance reservation, and let the running ones end. "
        "Slurm may lose them on the way from select/linear to select/cons_tres.");
  }
  for (const Edit& edit : edits) add_edit_steps(edit, steps);
  const bool configless =
      to_lower(site.slurm.value("SlurmctldParameters")).find("enable_configless") !=
      std::string::npos;
  steps.push_back(
      fmt::format("Copy the changed files to wherever slurm.conf goes, readable by all.{}",
                  configless ? " Configless Slurm does that for its own files, but not for "
                               "railyard.conf: put that in /etc/slurm on the other hosts."
                             : ""));
  steps.push_back(fmt::format("Restart slurmctld, then each slurmd{}. Then run `railyard doctor`.",
                              loses_jobs ? "" : "; running jobs go on"));
  return numbered_steps(steps);
}

}  // namespace railyard
