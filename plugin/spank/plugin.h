// What the two parts of the SPANK plugin share. client.cpp runs in sbatch, salloc and srun, and
// step.cpp in slurmstepd. Each defines its own entry points, inside the namespace because spank.h
// declares them without C linkage. Neither can fail a job that Slurm has accepted.
#pragma once

#include <slurm/spank.h>

#include <exception>
#include <span>

namespace railyard {

/// Whether the job was given --rails-probe.
inline bool probe_option_given = false;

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

}  // namespace railyard
