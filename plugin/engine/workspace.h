#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "plugin/engine/cluster_view.h"
#include "plugin/engine/ledger.h"
#include "plugin/engine/snapshot.h"
#include "plugin/engine/waiting.h"
#include "topo/place/waiting.h"

namespace railyard {

/// How the last run-now question was answered. Slurm starts a job straight after its last one, and
/// may renumber it in between, so this goes by position and not by job id.
struct Choice {
  /// Why stock Slurm chose; empty when the engine did.
  std::string_view left_to_stock;
  /// The engine's choice, in shadow mode too. It has no nodes when there was none.
  Placement placement;
  /// In shadow mode, how long the job would have waited for `placement`.
  Seconds would_wait = 0;

  void leave_to_stock(std::string_view why) {
    left_to_stock = why;
    placement.nodes.clear();
    would_wait = 0;
  }
};

/// All that the engine keeps between calls. One thread uses it at a time.
struct Workspace {
  explicit Workspace(const railyard_slurm& calls) : slurm(calls), view(calls, binding, ledger) {}
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  const char* name_of(NodeId node) const { return slurm.node_name(binding.index(node)); }

  const railyard_slurm& slurm;
  std::shared_ptr<Snapshot> snapshot;
  Binding binding;
  Ledger ledger;
  TrafficBook traffic;
  ClusterView view;
  Waiters waiters;
  EndGuess guess;
  Choice choice;

  // Scratch space, kept so that a job allocates nothing.
  std::vector<Demand> demands;
  Placement trial;
  Placement best;
  std::vector<std::uint32_t> proposed;
  std::vector<GpuMask> allowed_gpus;
  std::vector<railyard_share> answered_shares;
  std::vector<std::uint32_t> answered;
};

}  // namespace railyard
