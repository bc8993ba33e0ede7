// Keeps the history. Under Slurm's locks an ended job is only queued; a Worker writes.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "plugin/engine/engine.h"
#include "plugin/engine/loader.h"
#include "topo/history/job_log.h"

namespace railyard {

class Recorder {
 public:
  Recorder(const railyard_slurm& slurm, std::string state_save_location)
      : slurm_(slurm), state_save_location_(std::move(state_save_location)) {}

  /// These four do no I/O, and any thread may call them.
  void add(const railyard_ended_job& job);
  void add(JobRecord record, bool recalled = false);
  void keep_private(bool is_private) { is_private_ = is_private; }
  /// Why the history is not being written; empty when it is.
  std::string problem();

  /// For the Worker. What cannot be written is logged once, and tried again.
  void poll(const LoadedFiles& files) noexcept;

 private:
  struct Queue {
    std::vector<JobRecord> ended;
    /// Those that Slurm's saved state told of.
    std::vector<JobRecord> recalled;
  };

  void write_jobs(const HistorySettings& settings);
  void write_faults(const LoadedFiles& files);
  void attempt(std::string& last_problem, const auto& write) noexcept;

  const railyard_slurm& slurm_;
  const std::string state_save_location_;
  /// Until Slurm has said otherwise.
  std::atomic<bool> is_private_ = true;

  std::mutex mutex_;
  Queue queue_;
  /// Of the jobs in `queue_` and `unwritten_`.
  std::size_t bytes_ = 0;
  std::size_t dropped_ = 0;
  std::string problem_;

  // The rest is the writing thread's.
  std::optional<JobLog> log_;
  Queue unwritten_;
  /// So many of its ended jobs were written before the last failure.
  std::size_t written_ = 0;
  std::weak_ptr<const RailMap> recorded_map_;
  std::int64_t next_fault_try_ = 0;
  std::string job_problem_;
  std::string fault_problem_;
};

}  // namespace railyard
