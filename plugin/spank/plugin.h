// What the parts of the SPANK plugin share. client.cpp and task_order.cpp run in sbatch, salloc and
// srun, and step.cpp in slurmstepd. Each defines its own entry points, inside the namespace because
// spank.h declares them without C linkage. None can fail a job that Slurm has accepted.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "plugin/spank/barrier.h"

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

}  // namespace railyard
