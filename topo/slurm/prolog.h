// Whether the site's prologs skip the steps that railyardd starts. Slurm runs them for such a step,
// on busy nodes too, and never runs the epilogs.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "topo/config/config.h"
#include "topo/slurm/client.h"
#include "topo/slurm/slurm_conf.h"

namespace railyard {

/// Steps without an allocation have job ids from this number up.
inline constexpr std::string_view kPrologGuard = R"([ "$SLURM_JOB_ID" -lt 4294901760 ] || exit 0)";

struct PrologDoubts {
  /// Scripts that do something before they compare the job's id with the guard's number.
  std::vector<std::string> unguarded;
  /// Paths and patterns that this host or user cannot read.
  std::vector<std::string> unseen;
  /// SPANK plugins that have a job prolog.
  std::vector<std::string> plugins;

  bool empty() const { return unguarded.empty() && unseen.empty() && plugins.empty(); }
  /// Both kinds of script, for a message.
  std::string scripts() const;
  /// A clause for each kind of doubt.
  std::string describe() const;
};

/// Covers the prologs in `conf` and in `running`, the controller's settings, since a node may have
/// either. There are no doubts where `config` has no steps to start, or says that they are safe.
PrologDoubts doubt_prologs(const SlurmConf& conf, const Config& config,
                           const SlurmFields& running = {});

}  // namespace railyard
