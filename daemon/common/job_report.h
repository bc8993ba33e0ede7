// The sums behind `railyard report` and the metrics of jobs, and how they are printed. They take
// memory for each partition and user, and at most 12 MiB to know requeued jobs again.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <string>

#include "topo/history/gain.h"
#include "topo/history/job_log.h"

namespace railyard {

/// The multi-node runs that stock Slurm placed while Railyard only watched.
struct ShadowSums {
  std::uint64_t runs = 0;
  PlacementSums stock;
  PlacementSums railyard;
  /// Railyard's choice: by healthy rails, then NVLink domains, alignment and pair hops.
  std::uint64_t better = 0;
  std::uint64_t worse = 0;
  std::uint64_t would_wait = 0;
  double would_wait_seconds = 0;
};

/// A requeued job has several runs. Only `jobs` counts it once, at the first that a Summary covers.
struct JobSums {
  std::uint64_t jobs = 0;
  std::uint64_t runs = 0;
  std::uint64_t running = 0;
  std::uint64_t multi_node = 0;
  double gpu_seconds = 0;
  PlacementSums placed;
  /// Runs that Railyard kept off at least one sick rail, and the nodes that they passed over.
  std::uint64_t avoiding = 0;
  std::uint64_t avoided_nodes = 0;
  /// From being eligible to starting, for whatever reason.
  double queue_seconds = 0;
  /// Runs that chose to wait for a better placement.
  std::uint64_t waited = 0;
  double wait_seconds = 0;
  double longest_wait = 0;
  double held_gpu_seconds = 0;
  /// Waits that ended without a start. They add only to the GPU time that was held and lost.
  std::uint64_t canceled_waits = 0;
  LostTime lost;
  /// Multi-node runs whose verdicts predict no slowdown.
  std::uint64_t unpriced = 0;
  /// All runs in shadow mode, and what Railyard would have gained on them.
  std::uint64_t shadow_runs = 0;
  Gain gain;
  ShadowSums shadow;

  void add(const JobSums& other);
};

/// Runs whose waiting was measured, with slowdowns that the model has as alike.
struct MeasuredSums {
  std::uint64_t runs = 0;
  Waiting waiting;
  /// Weighted by the bytes in `waiting`.
  double slowdown = 0;
};

inline constexpr std::int64_t kNoEnd = INT64_MAX;

/// The first and the last moment at which one of some jobs ran.
struct TimeSpan {
  std::int64_t first = kNoEnd;
  std::int64_t last = 0;

  void cover(std::int64_t from, std::int64_t to) {
    *this = {std::min(first, from), std::max(last, to)};
  }
  bool empty() const { return last < first; }
  double seconds() const { return empty() ? 0 : static_cast<double>(last - first); }
};

/// Tells a job's first run from its later ones. Slurm's ids follow each other, so a table by their
/// last bits has a job until a million more have been submitted.
class SeenJobs {
 public:
  /// Whether it is the first of its job. Each job's runs must come in their order.
  bool add(const JobRecord& run);

 private:
  struct Job {
    std::uint32_t id = 0;
    std::uint32_t uid = 0;
    /// A run that becomes eligible after this is of another job, as after a loss of Slurm's state.
    std::uint32_t remembered_until = 0;
  };
  static constexpr std::uint32_t kPages = 1024;
  static constexpr std::uint32_t kJobsOnPage = 1024;

  std::map<std::uint32_t, std::array<Job, kJobsOnPage>> pages_;
};

/// It covers the jobs that ran at some time from `since` up to `until`, and only their GPU time
/// within that.
struct Summary {
  std::int64_t since = 0;
  std::int64_t until = kNoEnd;
  /// For people, the options that chose the jobs; empty for all.
  std::string filter;
  /// Within the period: of all jobs, and of those in shadow mode.
  TimeSpan span;
  TimeSpan shadow_span;
  /// The jobs that ran in shadow mode, in the period or not, to compare the others with.
  Gain baseline;
  /// Records that are damaged or of a newer version.
  std::uint64_t unreadable = 0;

  JobSums all;
  std::map<std::string, JobSums> by_partition;
  std::map<std::uint32_t, JobSums> by_uid;
  /// By the power of two that the job's node count does not pass.
  std::map<std::uint64_t, JobSums> by_size;
  /// "railyard", "stock" or "shadow".
  std::map<std::string, JobSums> by_chooser;
  /// By the step of `step` seconds in which the job started. Steps grow so that they stay few.
  std::map<std::int64_t, JobSums> by_time;
  std::int64_t step = 60;
  /// By rising slowdown, in bands.
  std::map<std::size_t, MeasuredSums> by_slowdown;
  SeenJobs seen;

  /// For one of railyardd's log of traffic. It counts whole, if it overlaps the period.
  void add_measured(const JobRecord& run);

  /// A job that still runs counts up to `now`.
  void add(const JobRecord& job, std::int64_t now);
};

/// Its sentences are wrapped to `width`, unless that is 0.
std::string report_table(const Summary& summary, std::size_t width = 0);

std::string report_json(const Summary& summary);

/// Gauges for each partition, all named railyard_jobs*. They name no user.
std::string report_metrics(const Summary& summary);

}  // namespace railyard
