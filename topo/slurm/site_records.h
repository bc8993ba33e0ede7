// Where a site keeps its marks and its history, and reading them together with what Slurm knows.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "topo/config/config.h"
#include "topo/history/fault_log.h"
#include "topo/history/job_log.h"
#include "topo/slurm/client.h"
#include "topo/store/marks.h"

namespace railyard {

struct SiteRecords {
  /// The folder of the map, if it has one.
  std::string state_dir;
  /// These two are empty where no slurm.conf says.
  std::string state_save_location;
  std::string history;
  std::uint32_t slurm_uid = 0;
  /// PrivateData has jobs or usage.
  bool is_private = false;

  std::vector<std::string> mark_folders() const;
  /// This process is root's or SlurmUser's.
  bool is_admin() const;
  bool shows_only_own_jobs() const { return is_private && !is_admin(); }
};

/// From `config` and the default slurm.conf, if that can be read.
SiteRecords site_records(const Config& config);

/// Both logs, brought into line with `map` unless that is null. `problems` gains a line for a log
/// that cannot be used.
FaultLog known_faults(const SiteRecords& site, const RailMap* map,
                      std::vector<std::string>& problems);

/// Empty unless the job has started.
std::optional<JobRecord> run_of(const SlurmJob& job);

/// Empty also unless it has a verdict.
std::optional<JobRecord> record_of(const SlurmJob& job);

/// The history's jobs, and then those of `live` that it lacks. Under PrivateData an ordinary user
/// gets only their own.
JobLogTrouble read_site_jobs(const SiteRecords& site, JobQuery query,
                             const std::vector<SlurmJob>& live, const JobVisitor& visit);

/// The runs whose traffic railyardd has measured, with the same limit: first those that have
/// ended, and then the others.
void read_measured_runs(const SiteRecords& site, JobQuery query, const JobVisitor& visit);

}  // namespace railyard
