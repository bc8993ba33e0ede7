// All that the engine keeps between Slurm's calls, and what it tells a job: its line in the
// SystemComment, and its variables.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "plugin/engine/ledger.h"
#include "plugin/engine/snapshot.h"
#include "plugin/engine/waiting.h"

namespace railyard {

/// How a job came by its nodes, for its verdict.
struct Choice {
  /// Why stock Slurm chose; empty when the engine did.
  std::string_view left_to_stock;
  /// The engine's choice, in shadow mode too. It has no nodes when there was none.
  Placement placement;
  /// In shadow mode, how long the job would have waited for `placement`.
  Seconds would_wait = 0;
  /// The indices of the nodes that Slurm gave. Slurm may renumber a job as it starts it, so it is
  /// by these that a job is known again.
  std::vector<std::uint32_t> accepted;
};

struct Decision {
  railyard_decision reply;
  Choice choice;
};

/// One thread uses it at a time.
struct Workspace {
  const char* name_of(NodeId node) const { return slurm.node_name(binding.index(node)); }

  const railyard_slurm& slurm;
  std::shared_ptr<const Snapshot> snapshot;
  Binding binding;
  Ledger ledger;
  TrafficBook traffic;
  Waiters waiters;
  EndGuess guess;
};

/// The host list of `nodes`, in their order.
std::string hosts_of(const Workspace& work, std::span<const NodeId> nodes);

/// Makes `note` the job's verdict. `comment` is the job's. In both of these it may be null.
void write_note(const Workspace& work, std::uint32_t job, const char* comment, const JobNote& note);
void clear_note(const Workspace& work, std::uint32_t job, const char* comment);

/// Judges what the job really got, whoever chose it. Outside shadow mode, also sets its variables.
/// `choice` counts only if it led to these shares.
void note_start(Workspace& work, const railyard_job& job, std::span<const railyard_share> shares,
                Choice choice);

}  // namespace railyard
