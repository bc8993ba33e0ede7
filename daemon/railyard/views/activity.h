// What Slurm is doing on the nodes of a map.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "topo/base/strings.h"
#include "topo/json/view.h"
#include "topo/model/map_queries.h"
#include "topo/place/placer.h"
#include "topo/slurm/client.h"
#include "topo/store/job_note.h"

namespace railyard {

/// A job that waits for a better placement, as its comment tells of it.
struct WaitingJob {
  SlurmJob job;
  /// For a job that keeps nothing, `expected` and `awaited` are backfill's plan, if it has one. No
  /// expected start lies in the past.
  JobNote note;
  std::string awaited;
  /// The GPUs that it keeps by node, and their number.
  std::map<std::string, GpuMask> kept;
  std::uint32_t kept_gpus = 0;
};

/// Those that are pending with a verdict that they wait, by rising id.
std::vector<WaitingJob> waiting_jobs(std::span<const SlurmJob> jobs);

/// Those of `waiting` that keep a pending job from starting: they keep GPUs that it needs, or else
/// they keep nothing and are ahead of it. None if it would not fit on the kept GPUs either.
std::vector<WaitingJob> blockers_of(const SlurmJob& job, std::vector<WaitingJob> waiting);

/// A job that has some of a node, or keeps some while it waits.
struct Occupant {
  /// Null for the jobs that PrivateData hides. Of those, only the GPUs are known.
  std::shared_ptr<const SlurmJob> job;
  GpuMask gpus = 0;
  /// When its time limit ends, for a waiting job if it starts at its deadline. Never in the past,
  /// and kForever where there is no telling.
  Seconds until = kForever;

  bool is_waiting() const { return job && job->state == "PENDING"; }
};

/// `state` is empty for a node that Slurm lacks. One that a waiting job holds is not `idle`.
struct NodeActivity : SlurmNode {
  std::vector<Occupant> occupants;
  /// A waiting job that keeps some of it, or 0.
  std::uint32_t held_by = 0;
  /// The running jobs, by rising id.
  std::vector<std::uint32_t> jobs;
};

/// Indexed by NodeId.
using Activity = std::vector<NodeActivity>;

/// Empty where no controller answers, or where it has none of the map's nodes.
std::optional<Activity> ask_activity(const RailMap& map);

/// A job with some of its nodes. All hidden jobs count as one.
struct JobOnNodes : Occupant {
  std::vector<NodeId> nodes;
};

/// The jobs on those of `nodes` where wanted(position, occupant) holds; the first to end first.
std::vector<JobOnNodes> jobs_on(const Activity& activity, std::span<const NodeId> nodes,
                                const std::function<bool(std::size_t, const Occupant&)>& wanted);

/// As the table or the member "jobs".
void add_jobs_on_nodes(View& view, const RailMap& map, std::span<const JobOnNodes> jobs);

/// Such as "12,9,+40": the first of `some`, which are some of so many jobs in all.
std::string first_jobs(const auto& some, std::size_t most, std::size_t in_all) {
  const std::size_t shown = std::min(some.size(), most);
  const std::string list =
      fmt::to_string(fmt::join(some.begin(), std::next(some.begin(), shown), ","));
  return shown == in_all ? list : fmt::format("{},+{}", list, in_all - shown);
}

/// None where no controller answers.
std::vector<SlurmJob> jobs_in_controller();

/// A job laid over the map.
struct MappedJob {
  SlurmJob job;
  /// Its nodes that are in the map, in rank order.
  Placement placement;
  /// The rails that the job uses on each of those nodes.
  std::vector<RailMask> rails;
  std::vector<std::string> unmapped;
};

/// A job with id 0 is only a list of nodes, and needs no Slurm.
std::vector<MappedJob> map_jobs(const RailMap& map, std::vector<SlurmJob> jobs);

/// Such as "16 nodes in 1 group, 1 pod; pair hops 0.00 (ideal 0.00), ring hops 0.00; aligned".
std::string cost_summary(const MappedJob& mapped);

/// Throws InputError if no controller answers.
void require_slurm();

/// Throws InputError if no controller answers, or if it does not know the job.
SlurmJob require_job(const std::string& id);

}  // namespace railyard
