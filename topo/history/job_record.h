// One run of one job, as the history keeps it: a line of JSON.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "topo/store/job_note.h"

namespace railyard {

/// Times are seconds since the epoch.
struct JobRecord {
  std::uint32_t id = 0;
  /// Such as 12_3 or 12+1; empty for a plain job.
  std::string alias;
  std::uint32_t uid = 0;
  std::string partition;
  std::string state;
  std::int64_t eligible = 0;
  std::int64_t start = 0;
  /// 0 while it runs.
  std::int64_t end = 0;
  std::uint32_t nodes = 0;
  std::uint32_t gpus = 0;
  /// A host list.
  std::string hosts;
  /// Railyard's line of its SystemComment.
  std::string verdict;

  bool operator==(const JobRecord&) const = default;
  /// As squeue shows it.
  std::string name() const { return alias.empty() ? std::to_string(id) : alias; }
  /// Tells this run from the other runs of a requeued job, and from a later job with its id.
  std::uint64_t key() const { return (static_cast<std::uint64_t>(start) << 32) | id; }
};

/// With its line end.
std::string to_job_line(const JobRecord& job);

/// Empty for a line that is damaged or of a newer version.
std::optional<JobRecord> parse_job_line(std::string_view line);

/// Railyard's line in a job's comment, if that is the verdict on a start. Otherwise empty.
std::string_view verdict_in(std::string_view comment);

}  // namespace railyard
