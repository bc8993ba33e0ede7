// What the running jobs send.
#pragma once

#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "plugin/engine/engine.h"
#include "topo/place/placer.h"

namespace railyard {

struct Binding;

/// It stays empty, and costs nothing, on a fabric without bottlenecks.
class TrafficBook {
 public:
  /// `tasks` are the job's nodes that are in the map, in the order of its tasks. It has `nodes`.
  void add(Placer& placer, std::uint32_t job, std::uint32_t nodes, const Placement& tasks,
           const std::optional<ParallelLayout>& layout);
  void remove(std::uint32_t job);

  /// Brings it into line with all the running jobs. One that is new to it, as after a restart or a
  /// new map, has its order and layout in its verdict.
  void follow(const railyard_slurm& slurm, const Binding& binding, Placer& placer,
              std::span<const railyard_running_job> running);

  std::span<const std::int64_t> by_link() const { return traffic_.by_link(); }

 private:
  RunningTraffic traffic_;
  /// How many nodes each job had when it was entered.
  std::unordered_map<std::uint32_t, std::uint32_t> sizes_;
  std::vector<railyard_share> shares_;
};

}  // namespace railyard
