// Slurm's own options, as sbatch, salloc or srun has read them from its arguments, its environment
// and #SBATCH lines. SPANK does not give them, so this asks as a cli_filter plugin would.
#pragma once

#include <string>

#include "topo/model/parallel_layout.h"

namespace railyard {

/// `name` is the long one, without dashes. False too where the command cannot be asked.
bool has_slurm_option(const char* name);

/// Its value. Empty if it was not given, or the command cannot be asked.
std::string slurm_option(const char* name);

/// As if the user had given it.
void set_slurm_option(const char* name, const std::string& value);

/// Whether the command asks for a job, and not for a step of one.
bool asks_for_new_job();

/// Of the part of the job whose options were read last. Empty where the command cannot be asked.
std::optional<JobSize> requested_size();

}  // namespace railyard
