// One of Slurm's questions about one job, and the steps that the answers to all kinds share.
#pragma once

#include <optional>

#include "plugin/engine/stock.h"
#include "plugin/engine/workspace.h"

namespace railyard {

struct Question {
  Question(Workspace& workspace, const railyard_job& asked);

  bool runs_now() const { return job.question == RAILYARD_RUN_NOW; }
  bool strict() const { return rails == RailsMode::Strict; }

  /// Reads the offered nodes that `access` leaves, and lists the job's demands on them.
  void read_cluster(std::span<const Access> access = {});
  Request request_for(const Demand& demand, Seconds now) const;
  /// On the cluster as the view last looked at it.
  bool place(const Demand& demand, Seconds now, Placement& out);
  /// Holds `scored` to the job's own ideal, and says whether it is ideal.
  bool judge(const Demand& demand, Placement& scored);
  /// The job's own, or that of its layout. The job must have a demand.
  std::uint32_t segment() const;
  /// Whether Slurm's own choice splits a segment among NVLink domains, where the job could wait for
  /// whole ones. Segments that the job's nodes could never hold do not bind it.
  bool breaks_segments(const Answer& answer);
  /// Refuses the job, and tells it if even an idle cluster would not do.
  railyard_decision refuse(const Demand& demand);

  Workspace& work;
  const railyard_job& job;
  Snapshot& snapshot;
  ClusterView& view;
  /// The engine's choice so far.
  Placement& placement;
  Stock stock;
  const JobPolicy policy;
  /// What the job asked for, less any waiting that it must not do.
  const RailsMode rails;
  const std::optional<ParallelLayout> layout;
};

}  // namespace railyard
