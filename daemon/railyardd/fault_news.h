// Which faults are news to a running job or to the site's program, and the words for them.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "topo/config/config.h"
#include "topo/history/fault_log.h"
#include "topo/slurm/client.h"

namespace railyard {

/// A job as its user sees it: a heterogeneous one is its first part, with the nodes of all.
struct WholeJob : SlurmJob {
  /// For FaultMatcher. A job with no verdict is taken to use every rail.
  JobRecord record;
  std::optional<JobSignal> signal;

  /// Its Mode is on, or it is shadow and the job has asked for a signal.
  bool is_told(const Config& config) const;
};

std::vector<WholeJob> whole_jobs(const std::vector<SlurmJob>& parts);

/// Those of the faults that the job has `met` which are fresh and news to it, the worst first.
/// One is no news if it began before the job, or if the job has met an earlier fault of the same
/// cables. Of the faults that the job started with, that holds only for one that was as bad, and
/// had not been gone for `flap_window` seconds.
std::vector<const FaultRecord*> news_to(const JobRecord& job,
                                        std::span<const FaultRecord* const> met,
                                        const std::set<const FaultRecord*>& fresh,
                                        std::int64_t flap_window);

/// One printable line for the job's output. `news` is not empty.
std::string news_line(const WholeJob& job, std::span<const FaultRecord* const> news);

/// `fault` is one of `log`. Whether its finding had cleared less than `flap_window` seconds before.
bool has_come_back(const FaultRecord& fault, const FaultLog& log, std::int64_t flap_window);

/// What FindingProgram reads. `jobs` is empty where Slurm cannot be asked.
std::string finding_json(const FaultRecord& fault,
                         const std::optional<std::vector<SlurmJob>>& jobs);

}  // namespace railyard
