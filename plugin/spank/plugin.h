// What the parts of the SPANK plugin share. client.cpp and task_order.cpp run in sbatch, salloc and
// srun, and step.cpp in slurmstepd. Each defines its own entry points, inside the namespace because
// spank.h declares them without C linkage. None can fail a job that Slurm has accepted.
#pragma once

#include <slurm/spank.h>

#include <exception>
#include <optional>
#include <span>
#include <string>

#include "topo/health/settings.h"

namespace railyard {

// Slurm's own options, as the command has read them from its arguments, its environment and #SBATCH
// lines. SPANK does not give them, so these ask as a cli_filter plugin would.

/// `name` is the long one, without dashes. False too where the command cannot be asked.
bool has_slurm_option(const char* name);

/// Its value. Empty if it was not given, or the command cannot be asked.
std::string slurm_option(const char* name);

/// As if the user had given it.
void set_slurm_option(const char* name, const std::string& value);

// Railyard's options.

/// Whether the job was given --rails-probe.
bool probe_option_given();

/// What --rails-order says, or else true after --rails-layout. An srun inherits both from its job.
std::optional<bool> order_option();

/// In srun, once its options are read: the job or the step has several parts.
bool is_heterogeneous();

/// In srun, before it asks for a step of an existing job: keeps a step of the job's working size
/// off the spares, and gives an --async one the rank order, since Slurm launches that without srun.
void prepare_step_request();

/// In slurmstepd: reads the railyard.conf that conf=PATH in plugstack.conf names, or else the one
/// beside slurmd's slurm.conf.
void load_step_config(std::span<char*> arguments);

/// Runs `body`, and turns an exception into a line in the log. Returns whether there was none.
template <typename Body>
bool without_exceptions(Body body) noexcept try {
  body();
  return true;
} catch (const std::exception& error) {
  slurm_error("railyard: %s", error.what());
  return false;
}

// Runs the verbs probe ahead of a batch script.
//
// By the time a task reaches this plugin's slurm_spank_task_init, another plugin such as pyxis may
// have moved it into a container, which has neither the probe nor srun and cannot be left. So the
// probe's process is forked earlier, and waits outside until the task tells it to start.

/// Call in slurmstepd before it forks the task. `asked` says that --rails-probe was given. The
/// other functions do nothing unless this is a batch script, and it asked or the site's rule covers
/// it.
void plan_probe(spank_t spank, const ProbeSettings& settings, bool asked);

/// Call from slurm_spank_task_post_fork, when Slurm has put the task in its cgroups.
void note_task_is_confined();

/// Call from slurm_spank_task_init_privileged. The new process shares the task's cgroups, and
/// becomes the job's user before it does anything else.
void fork_probe(spank_t spank);

/// Call from slurm_spank_task_init, after the hints are set. Does not return when the job is
/// requeued, and never fails the job.
void probe_before_script(spank_t spank);

}  // namespace railyard
