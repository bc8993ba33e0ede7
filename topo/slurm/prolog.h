// Whether the site's Prolog skips the steps that railyardd starts. Slurm runs it for them, on busy
// nodes too, and never runs the Epilog.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "topo/config/config.h"

namespace railyard {

/// Steps without an allocation have job ids from this number up.
inline constexpr std::string_view kPrologGuard = R"([ "$SLURM_JOB_ID" -lt 4294901760 ] || exit 0)";

struct PrologDoubts {
  /// Scripts that never name the guard's number outside a comment.
  std::vector<std::string> unguarded;
  /// Paths and patterns that this host or user cannot read.
  std::vector<std::string> unseen;

  bool empty() const { return unguarded.empty() && unseen.empty(); }
  /// Both kinds, for a message.
  std::string names() const;
};

/// `prologs` are the values of Prolog, which may be patterns, or relative to slurm.conf's folder.
/// There are no doubts where `config` has no steps to start, or says that the prolog is safe.
PrologDoubts doubt_prologs(const std::vector<std::string>& prologs, const std::string& slurm_conf,
                           const Config& config);

/// The values of Prolog, as the running controller has them. Throws when it does not answer.
std::vector<std::string> running_prologs();

}  // namespace railyard
