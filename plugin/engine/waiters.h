// The jobs that wait for a better placement, and what they hold. Their comments are the record, so
// this is read from them again each second, and survives whatever they survive.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "plugin/engine/engine.h"
#include "topo/place/waiting.h"

namespace railyard {

struct Workspace;

class Waiters {
 public:
  /// Takes in the holds, and removes each verdict that is no longer true of its job, other than
  /// that of job `asking`. It walks all jobs. With no snapshot, no job waits.
  void review(const Workspace& work, Seconds now, std::uint32_t asking);
  /// Whether there has been no review at `now`, with the present nodes and map.
  bool review_is_due(Seconds now) const { return reviewed_at_ != now; }
  void forget_nodes() {
    reviewed_at_.reset();
    gpu_counts_.clear();
  }
  /// Whether, since the last call, a hold has ended or a deadline has come.
  bool take_news() { return std::exchange(news_, false); }
  bool empty() const { return waiters_.empty(); }

  /// Null unless the job has waited. It has no nodes if the job was held or changed since.
  const WaitHold* hold_of(std::uint32_t job) const;
  void set(const railyard_job& job, const WaitHold& hold);
  void remove(std::uint32_t job) { waiters_.erase(job); }

  /// The GPU-seconds that the job's hold has kept idle, up to the last review.
  std::int64_t held_by(std::uint32_t job) const;
  /// Only a job's own view tells how many GPUs the nodes of its hold have.
  void learn_gpus(std::uint32_t job, std::span<const NodeState> states);

  struct Restriction {
    /// By NodeId; empty when no hold binds the job. Valid until the next call.
    std::span<const Access> access;
    /// When the jobs behind those holds will have ended at the latest.
    Seconds until = 0;
  };
  /// What the others' holds leave to `job`.
  Restriction restriction_for(const Workspace& work, const railyard_job& job);

  /// Whether the job's partition can spare the GPUs that would idle if it waited so.
  bool can_afford(const Workspace& work, const railyard_job& job, const PlaceSettings& settings,
                  const WaitDecision& wait);

 private:
  struct Waiter {
    WaitHold hold;
    Seconds time_limit = 0;
    bool seen = true;
    std::int64_t held_gpu_seconds = 0;
  };

  void review_job(const Workspace& work, const railyard_noted_job& job, Seconds now, bool asking);
  void count_idle_gpus(const Workspace& work, Seconds now);

  std::map<std::uint32_t, Waiter> waiters_;
  std::optional<Seconds> reviewed_at_;
  Seconds deadlines_seen_until_ = 0;
  bool news_ = false;
  std::vector<railyard_noted_job> noted_;
  std::vector<railyard_node> partition_;
  std::vector<Access> access_;
  std::vector<Access> idled_;
  /// By NodeId; 0 where it is not known.
  std::vector<std::uint8_t> gpu_counts_;
};

}  // namespace railyard
