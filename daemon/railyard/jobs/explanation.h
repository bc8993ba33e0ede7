// A job's note, in sentences and as JSON.
#pragma once

#include <json/value.h>

#include <optional>
#include <string>

#include "daemon/railyard/jobs/waiting_jobs.h"
#include "topo/history/fault_log.h"
#include "topo/store/job_note.h"

namespace railyard {

struct ExplainedJob {
  std::string id;
  /// The controller has forgotten it, and all this is from the history or from accounting.
  bool forgotten = false;
  /// These three are as Slurm prints them.
  std::string state;
  std::string reason;
  std::string hosts;
  std::optional<JobNote> note;
  /// For a pending job.
  Blockage blockage;
  /// Seconds since the epoch.
  std::int64_t now = 0;
  /// For a job that has started.
  std::optional<JobRecord> run;
  /// Those that lay on its paths while it ran. Empty where this host has no record of faults.
  std::optional<FaultLog> faults;
};

std::string explanation_text(const ExplainedJob& job);

Json::Value explanation_json(const ExplainedJob& job);

}  // namespace railyard
