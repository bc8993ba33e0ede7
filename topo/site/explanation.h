// A job's note, in sentences and as JSON.
#pragma once

#include <json/value.h>

#include <optional>
#include <string>

#include "topo/site/waiting_jobs.h"
#include "topo/store/job_note.h"

namespace railyard {

struct ExplainedJob {
  std::string id;
  /// The controller has forgotten it, and all this is from accounting.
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
};

std::string explanation_text(const ExplainedJob& job);

Json::Value explanation_json(const ExplainedJob& job);

}  // namespace railyard
