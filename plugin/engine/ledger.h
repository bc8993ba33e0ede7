// What running jobs hold and send, and what waiting jobs keep.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "plugin/engine/engine.h"
#include "plugin/engine/snapshot.h"
#include "topo/place/placer.h"
#include "topo/place/request.h"

namespace railyard {

/// Calls one of railyard_slurm's functions that count what they have no room for.
template <typename Item>
std::vector<Item> read_all(std::uint32_t (*read)(Item*, std::uint32_t),
                           std::size_t expected = 1024) {
  std::vector<Item> items(expected);
  std::uint32_t count = 0;
  while ((count = read(items.data(), items.size())) > items.size()) items.resize(count);
  items.resize(count);
  return items;
}

// What running jobs hold and waiting jobs keep on each node, and until when. For running jobs it
// only guides the choice: the stock plugin checks every proposal against Slurm's own accounts.

struct Hold {
  std::uint32_t job = 0;
  std::uint32_t cpus = 0;
  std::uint64_t memory = 0;
  GpuMask gpus = 0;
  Seconds start = 0;
  Seconds end = 0;
  bool spans_groups = false;
  /// The job waits, so Slurm takes all this to be free.
  bool kept = false;
};

/// The sum of some holds on one node.
struct Load {
  std::uint32_t jobs = 0;
  std::uint32_t cpus = 0;
  std::uint64_t memory = 0;
  GpuMask gpus = 0;
  Seconds until = 0;
  /// The same of the waiting jobs alone. `kept_until` is 0 where there is none.
  GpuMask kept_gpus = 0;
  Seconds kept_until = 0;
  bool spans_groups = false;

  void add(const Hold& hold);
};

class Ledger {
 public:
  /// Forgets every job, as when node indices have changed.
  void reset(std::size_t node_count);

  /// Catches up with what Slurm does not announce, such as a new time limit or a shrunken job. It
  /// walks all jobs, and so does that at most once in a second. Gives the running jobs if it has.
  std::optional<std::vector<railyard_running_job>> reconcile(const railyard_slurm& slurm,
                                                             const Binding& binding, Seconds now);
  /// Makes the next call of that walk them in any case.
  void expire() { reconciled_at_.reset(); }

  /// Replaces what was known of the job, and returns its shares, valid until the next call.
  std::span<const railyard_share> add(const railyard_slurm& slurm, const Binding& binding,
                                      const railyard_running_job& job);
  /// Enters a waiting job as if it ran from `start` to `end`, until it is dropped or added.
  void keep(const Binding& binding, std::uint32_t job, std::span<const railyard_share> shares,
            Seconds start, Seconds end);
  void drop(std::uint32_t job);
  /// Returns what was known of the job.
  std::optional<railyard_running_job> remove(std::uint32_t job, Seconds now);

  bool any_kept() const { return kept_count_ > 0; }
  const Load& load(std::uint32_t node) const { return loads_[node]; }
  /// Of the jobs that outlast `time`.
  Load load_after(std::uint32_t node, Seconds time) const;
  std::span<const Hold> holds(std::uint32_t node) const { return holds_[node]; }
  /// When a job last left the node; 0 if none has.
  Seconds released_at(std::uint32_t node) const { return released_at_[node]; }

 private:
  struct Entry {
    railyard_running_job job{};
    std::vector<std::uint32_t> nodes;
    /// The last round of `reconcile` that found it.
    std::uint64_t seen = 0;
    bool kept = false;
  };

  void enter(const Binding& binding, const railyard_running_job& job,
             std::span<const railyard_share> shares, bool kept);

  std::unordered_map<std::uint32_t, Entry> jobs_;
  std::vector<std::vector<Hold>> holds_;
  std::vector<Load> loads_;
  std::vector<Seconds> released_at_;
  std::optional<Seconds> reconciled_at_;
  std::uint64_t round_ = 0;
  std::size_t kept_count_ = 0;
  std::vector<railyard_share> shares_;
};

// What the running jobs send.

/// It stays empty, and costs nothing, on a fabric without bottlenecks.
class TrafficBook {
 public:
  /// `tasks` are the job's nodes that are in the map, in the order of its tasks. It has `nodes`.
  void add(const Placer& placer, std::uint32_t job, std::uint32_t nodes, const Placement& tasks,
           const std::optional<ParallelLayout>& layout);
  void remove(std::uint32_t job);

  /// Brings it into line with all the running jobs. One that is new to it, as after a restart or a
  /// new map, has its order and layout in its verdict.
  void follow(const railyard_slurm& slurm, const Binding& binding, const Placer& placer,
              std::span<const railyard_running_job> running);

  std::span<const std::int64_t> by_link() const { return traffic_.by_link(); }

 private:
  RunningTraffic traffic_;
  /// How many nodes each job had when it was entered.
  std::unordered_map<std::uint32_t, std::uint32_t> sizes_;
  std::vector<railyard_share> shares_;
};

}  // namespace railyard
