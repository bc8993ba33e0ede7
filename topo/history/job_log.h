// The jobs that have ended, as numbered files of lines under HISTORY/jobs. Lines are only appended,
// and the oldest file goes when the history is full, so a crash can damage at most the last line.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "topo/base/file.h"
#include "topo/config/config.h"
#include "topo/history/run_traffic.h"
#include "topo/store/job_note.h"

namespace railyard {

/// One run of one job, which the history keeps as a line of JSON. Times are seconds since the
/// epoch.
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
  /// Only in railyardd's log of traffic.
  std::optional<RunTraffic> traffic;

  bool operator==(const JobRecord&) const = default;
  /// It is no run, but a wait that idled GPUs and ended without a start.
  bool is_canceled_wait() const { return verdict.starts_with("railyard: waiting "); }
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

std::string history_folder(const HistorySettings& settings, const std::string& state_save_location);

/// Creates it for all to read, unless it is there. Throws std::system_error.
void make_history_folder(const std::string& folder);

/// The part of the history's size that is set aside for its log of faults.
std::uint64_t fault_log_bytes(std::uint64_t history_bytes);

/// railyardd keeps the runs whose traffic it has measured in a log of the same form, since it may
/// write only to StateDir. That log gets this part of the history's size.
std::string traffic_folder(const std::string& state_dir);
std::uint64_t traffic_log_bytes(std::uint64_t history_bytes);

struct JobLogOptions {
  std::string folder;
  /// For the whole folder. The users' copies take up to half.
  std::uint64_t max_bytes = 0;
  /// Only the writer's user and root may read HISTORY/jobs. Each other user gets a short file of
  /// their own jobs under HISTORY/users.
  bool is_private = false;
  bool operator==(const JobLogOptions&) const = default;
};

class JobLog {
 public:
  explicit JobLog(JobLogOptions options) : options_(std::move(options)) {}
  const JobLogOptions& options() const { return options_; }

  /// Creates the folders, and gives them the modes that the options ask for.
  void prepare() const;

  /// Appends and syncs `jobs`, other than those that it already has, since a controller reports
  /// some again after a crash. Throws std::system_error, also on a disk that is nearly full, and
  /// can then be called again with the same jobs.
  void append(std::span<const JobRecord> jobs);

  /// Replaces the runs that have not ended, which are kept apart from the log. Throws
  /// std::system_error.
  void replace_running(std::span<const JobRecord> jobs);

  /// append() cannot tell whether the log already has a job that ended before this time.
  std::int64_t horizon();

  /// A line for each user whose copy has begun to fail since the last call.
  std::vector<std::string> take_problems() { return std::exchange(problems_, {}); }

 private:
  void catch_up();
  void remember(const JobRecord& job);
  void write_lines(std::span<const JobRecord* const> jobs, const std::string& lines);
  void copy_to_users(std::span<const JobRecord* const> jobs);
  void write_copy(std::uint32_t uid, const std::function<void()>& write);
  void drop_oldest() const;
  std::uint64_t file_bytes() const;

  JobLogOptions options_;
  /// The newest file as it was last seen. If it differs, another controller has written.
  std::optional<FileStamp> newest_;
  /// A ring of the last jobs' keys.
  std::vector<std::uint64_t> recent_;
  std::size_t next_recent_ = 0;
  std::int64_t last_end_ = 0;
  std::set<std::uint32_t> failing_users_;
  std::vector<std::string> problems_;
};

struct JobQuery {
  /// Files that were last written before this are skipped. The others may still give older jobs.
  std::int64_t since = 0;
  /// Only the job with this id or alias.
  std::string job;
  /// Only this user's jobs, from the user's own file if the others cannot be read.
  std::optional<std::uint32_t> uid;
  /// Lines of jobs that did not run in shadow mode may be skipped.
  bool only_shadow = false;
};

struct JobLogTrouble {
  std::uint64_t bad_lines = 0;
  /// Why a folder or a file could not be read, other than that it is not there.
  std::string problem;
};

using JobVisitor = std::function<void(const JobRecord&)>;

/// Oldest first, and in memory that does not depend on their number.
JobLogTrouble read_job_log(const std::string& folder, const JobQuery& query,
                           const JobVisitor& visit);

/// Those of JobLog::replace_running.
JobLogTrouble read_running_jobs(const std::string& folder, const JobQuery& query,
                                const JobVisitor& visit);

}  // namespace railyard
