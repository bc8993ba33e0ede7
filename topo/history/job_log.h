// The jobs that have ended, as numbered files of lines under HISTORY/jobs. Lines are only appended,
// and the oldest file goes when the history is full, so a crash can damage at most the last line.
#pragma once

#include <algorithm>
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
#include "topo/store/job_note.h"

namespace railyard {

// What was measured of one run's traffic, and how its waiting compares with that of its peers.

/// Management packets alone may make less.
inline constexpr double kLeastTrafficBytes = 1e6;

/// The rise of wait counters, and the bytes that those ports sent meanwhile.
struct Waiting {
  double ticks = 0;
  double bytes = 0;
  bool operator==(const Waiting&) const = default;

  void add(const Waiting& other, double times = 1) {
    ticks += times * other.ticks;
    bytes += times * other.bytes;
  }

  std::optional<double> per_kilobyte() const {
    return bytes < kLeastTrafficBytes ? std::nullopt : std::optional(1000 * ticks / bytes);
  }

  /// How many times as much as `peers` it waited for each byte. A kilobyte takes 20 ns at 400 Gb/s,
  /// and a tick is taken to be a few, so less than a tenth of one counts as a tenth. Otherwise
  /// waits that cost nothing would give large ratios.
  std::optional<double> times(const Waiting& peers) const {
    constexpr double kNegligible = 0.1;
    const std::optional<double> own = per_kilobyte();
    const std::optional<double> theirs = peers.per_kilobyte();
    if (!own || !theirs) return std::nullopt;
    return std::max(*own, kNegligible) / std::max(*theirs, kNegligible);
  }
};

/// Summed over the ports that a job has on one rail.
struct RailTraffic {
  std::uint32_t rail = 0;
  std::uint32_t ports = 0;
  /// The time that the figures cover, and the time in which another job had the port too.
  double seconds = 0;
  double shared_seconds = 0;
  /// In bytes.
  double sent = 0;
  double received = 0;
  Waiting waiting;
  bool operator==(const RailTraffic&) const = default;
};

struct PortWaiting {
  std::string node;
  std::uint32_t rail = 0;
  Waiting waiting;
  bool operator==(const PortWaiting&) const = default;
};

/// The uplinks that a job's traffic may cross. They carry that of other jobs too.
struct UplinkTraffic {
  /// The switch with the busiest cable in any sweep, and the share of its rate that was in use.
  std::string busiest;
  double load = 0;
  Waiting waiting;
  /// The fabric's other uplinks, over the same time.
  Waiting others;
  bool operator==(const UplinkTraffic&) const = default;
};

/// Another job that was sending below the same uplinks.
struct Suspect {
  /// Empty where PrivateData hides the job.
  std::string job;
  std::uint32_t uid = 0;
  /// What its ports there sent, of which some never left their leaf.
  double sent = 0;
  bool operator==(const Suspect&) const = default;
};

struct RunTraffic {
  /// By rising rail.
  std::vector<RailTraffic> rails;
  /// The ports of the other jobs that ran meanwhile.
  Waiting peers;
  /// The one with the most waits.
  std::optional<PortWaiting> worst_port;
  std::optional<UplinkTraffic> uplinks;
  /// The largest first.
  std::vector<Suspect> suspects;
  /// The model's slowdown, summed over the sweeps that measured the run, and the highest.
  std::uint32_t sweeps = 0;
  double slowdown_sum = 0;
  double worst_slowdown = 0;
  bool operator==(const RunTraffic&) const = default;

  double slowdown() const { return sweeps == 0 ? 0 : slowdown_sum / sweeps; }

  /// Summed over all its ports.
  RailTraffic total() const {
    RailTraffic all;
    for (const RailTraffic& rail : rails) {
      all.ports += rail.ports;
      all.seconds += rail.seconds;
      all.waiting.add(rail.waiting);
    }
    return all;
  }
  Waiting waiting() const { return total().waiting; }

  /// As Waiting::times, for so many of the job's ports against the rest. They are taken to have
  /// sent at least a tenth of their share, or a few waits of a nearly idle port would stand out.
  std::optional<double> times_the_rest(Waiting part, std::uint32_t ports) const {
    if (part == Waiting{}) return std::nullopt;
    const RailTraffic all = total();
    Waiting rest = all.waiting;
    rest.add(part, -1);
    part.bytes = std::max(part.bytes, all.waiting.bytes * ports / std::max(all.ports, 1U) / 10);
    return part.times(rest);
  }
};

// The log.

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
