// The jobs that wait for a better placement, and the GPUs that they keep. A job's comment is the
// record of that, so a wait survives a restart of the controller.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "plugin/engine/engine.h"
#include "topo/history/job_log.h"
#include "topo/place/waiting.h"
#include "topo/store/job_note.h"

namespace railyard {

struct Workspace;

struct Waiter {
  /// Until when Slurm's schedulers must not see it.
  Seconds shown_start(Seconds now) const;
  std::int64_t idled_until(Seconds now) const;

  WaitClock clock;
  Seconds expected = 0;
  Seconds time_limit = 0;
  /// One placement, and what the job takes of each node. Both are empty once the job has been held
  /// or changed. Its clock stays, so that it gets no second wait.
  std::vector<NodeId> kept;
  std::vector<railyard_share> shares;
  Placement awaited;
  std::int64_t idled_gpu_seconds = 0;
  Seconds looked_at = 0;
  /// When it was last entered in the ledger; empty if it is not there as it should be.
  std::optional<Seconds> entered_at;
};

class Waiters {
 public:
  /// Takes up the waits that comments tell of, ends those of jobs that have been held or changed,
  /// and removes each verdict that is no longer true. It walks all jobs.
  void read_comments(Workspace& work, Seconds now);
  /// The same, and then says which jobs to look at again.
  railyard_news review(Workspace& work, Seconds now, bool plans_known);
  /// For when nodes have new numbers. Call read_comments next.
  void forget_nodes(Workspace& work);

  /// Makes the ledger show the waiters that `job` must respect. Says whether it could preempt any;
  /// those are left out if it `preempts`.
  bool enter_for(Workspace& work, const railyard_job& job, bool preempts);
  /// After a job has ended, since it may have left an awaited node. Says whether any job waits.
  bool expire_entries();

  /// Null unless the job has waited.
  const Waiter* find(std::uint32_t job) const;
  const std::map<std::uint32_t, Waiter>& all() const { return waiters_; }

  /// Begins or renews the job's wait. `shares` are Slurm's for `wait.kept`, by rising index.
  const Waiter& keep(Workspace& work, const railyard_job& job, const Placement& available,
                     const Wait& wait, std::span<const railyard_share> shares);
  /// For a job that is about to start.
  void add_wait_to(JobNote& note, const railyard_job& job) const;
  void remove(std::uint32_t job) { waiters_.erase(job); }
  /// For the history: the waits that idled GPUs until their jobs were canceled, held or changed.
  std::vector<JobRecord> take_canceled() { return std::exchange(canceled_, {}); }

 private:
  void review_job(Workspace& work, const railyard_noted_job& job, Seconds now);

  std::map<std::uint32_t, Waiter> waiters_;
  std::vector<std::uint32_t> due_;
  std::vector<JobRecord> canceled_;
};

}  // namespace railyard
