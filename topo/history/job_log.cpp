#include "topo/history/job_log.h"

#include <endian.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <system_error>

#include "topo/base/file.h"
#include "topo/base/strings.h"
#include "topo/history/fault_log.h"
#include "topo/store/codec.h"

namespace railyard {
namespace {

constexpr JsonFormat kJobFormat{
    .noun = "job", .version_member = "v", .layout = JsonLayout::OneLine};
constexpr std::uint64_t kLargestLogFile = 4U << 20;
constexpr std::uint64_t kLargestUserFile = 256U << 10;
/// So many of the last jobs are recognized when the controller reports them again.
constexpr std::size_t kRecentJobs = 8192;
/// Jobs reach the log in the order of their ends, to within so many seconds.
constexpr std::int64_t kEndsOutOfOrder = 60;
constexpr std::string_view kLogEnding = ".jsonl";
constexpr std::string_view kRunningEnding = ".running";

[[noreturn]] void fail_to_log(const std::string& path, int cause = errno) {
  throw std::system_error(cause, std::generic_category(), "cannot write " + path);
}

std::string log_file(const std::string& folder, std::uint64_t number) {
  return fmt::format("{}/jobs/{:08}{}", folder, number, kLogEnding);
}

std::string user_file(const std::string& folder, std::uint32_t uid, bool older) {
  return fmt::format("{}/users/{}{}{}", folder, uid, older ? ".old" : "", kLogEnding);
}

std::string running_file(const std::string& folder) { return folder + "/jobs/running.jsonl"; }

std::string running_file(const std::string& folder, std::uint32_t uid) {
  return fmt::format("{}/users/{}{}", folder, uid, kRunningEnding);
}

std::vector<std::uint64_t> log_numbers(const std::string& folder, std::error_code& error) {
  std::vector<std::uint64_t> numbers;
  for (const auto& entry : std::filesystem::directory_iterator(folder + "/jobs", error)) {
    const auto number = parse_number<std::uint64_t>(entry.path().stem().string());
    if (number && entry.path().extension() == kLogEnding) numbers.push_back(*number);
  }
  std::ranges::sort(numbers);
  return numbers;
}

std::vector<std::uint64_t> log_numbers(const std::string& folder) {
  std::error_code error;
  std::vector<std::uint64_t> numbers = log_numbers(folder, error);
  if (error) fail_to_log(folder + "/jobs", error.value());
  return numbers;
}

void make_folder(const std::string& path, mode_t mode) {
  if ((mkdir(path.c_str(), mode) != 0 && errno != EEXIST) || chmod(path.c_str(), mode) != 0) {
    fail_to_log(path);
  }
}

// slurmctld stops when it cannot save its state, which by default is on the same disk. So the last
// 2% of the disk, up to kMostSpared, stay free.
void require_room(const std::string& folder, std::uint64_t bytes) {
  constexpr std::uint64_t kMostSpared = 64U << 20;
  struct statvfs disk {};
  if (statvfs(folder.c_str(), &disk) != 0 || disk.f_blocks == 0) return;
  const std::uint64_t spared = std::min(kMostSpared, disk.f_blocks * disk.f_frsize / 50);
  if (disk.f_bavail * disk.f_frsize < spared + bytes) fail_to_log(folder, ENOSPC);
}

// All of `lines` or none. A line that a crash left unfinished is ended first.
void append_lines(const OpenFile& file, const std::string& path, const std::string& lines) {
  const off_t size = file.fd() < 0 ? -1 : lseek(file.fd(), 0, SEEK_END);
  char last = '\n';
  if (size < 0 || (size > 0 && pread(file.fd(), &last, 1, size - 1) != 1)) fail_to_log(path);
  if (write_all(file.fd(), last == '\n' ? lines : '\n' + lines)) return;
  const int cause = errno;
  fail_to_log(path, ftruncate(file.fd(), size) == 0 ? cause : errno);
}

int open_to_append(const std::string& path) {
  return open(path.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
}

// SlurmUser cannot change a file's owner, but it can add a reader to the file's ACL.
void let_read(const OpenFile& file, const std::string& path, std::uint32_t uid) {
  const auto entry = [](int tag, int rights, std::uint32_t id = ACL_UNDEFINED_ID) {
    return posix_acl_xattr_entry{htole16(tag), htole16(rights), htole32(id)};
  };
  const struct {
    posix_acl_xattr_header header;
    posix_acl_xattr_entry entries[5];
  } list{{htole32(POSIX_ACL_XATTR_VERSION)},
         {entry(ACL_USER_OBJ, ACL_READ | ACL_WRITE), entry(ACL_USER, ACL_READ, uid),
          entry(ACL_GROUP_OBJ, 0), entry(ACL_MASK, ACL_READ), entry(ACL_OTHER, 0)}};
  if (fsetxattr(file.fd(), "system.posix_acl_access", &list, sizeof list, 0) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot set the ACL of " + path);
  }
}

std::string line_for_owner(JobRecord job) {
  if (job.traffic) {
    for (Suspect& suspect : job.traffic->suspects) {
      if (suspect.uid != job.uid) suspect = {.sent = suspect.sent};
    }
  }
  return to_job_line(job);
}

void copy_to_user(const std::string& folder, std::uint32_t uid, const std::string& lines,
                  std::uint64_t file_bytes) {
  const std::string path = user_file(folder, uid, false);
  if (stamp_of(path).size + lines.size() > file_bytes) {
    rename(path.c_str(), user_file(folder, uid, true).c_str());
  }
  const OpenFile file(open_to_append(path));
  append_lines(file, path, lines);
  let_read(file, path, uid);
}

void replace_users_file(const std::string& path, std::uint32_t uid, const std::string& lines) {
  const std::string fresh = path + ".new";
  unlink(fresh.c_str());
  const OpenFile file(open_to_append(fresh));
  append_lines(file, fresh, lines);
  let_read(file, path, uid);
  if (rename(fresh.c_str(), path.c_str()) != 0) fail_to_log(path);
}

/// Keeps the first of `files` that fit in `room`, deletes the rest, and gives the bytes kept.
std::int64_t keep_what_fits(std::span<const FileStamp> files, std::int64_t room) {
  std::int64_t seen = 0;
  std::int64_t kept = 0;
  for (const FileStamp& file : files) {
    if ((seen += file.size) <= room) {
      kept = seen;
    } else {
      unlink(file.path.c_str());
    }
  }
  return kept;
}

void read_log_file(const std::string& path, const JobQuery& query, const JobVisitor& visit,
                   JobLogTrouble& trouble) {
  if (stamp_of(path).exists() && stamp_of(path).modified_at < query.since - kEndsOutOfOrder) return;
  std::ifstream file(path);
  if (!file && errno != ENOENT) {
    trouble.problem = path + ": " + std::generic_category().message(errno);
  }
  // A last line with no end is still being written.
  for (std::string line; std::getline(file, line) && !file.eof();) {
    if (line.empty() || line.find(query.job) == std::string::npos) continue;
    if (query.only_shadow && line.find("railyard: shadow ") == std::string::npos) continue;
    const std::optional<JobRecord> job = parse_job_line(line);
    trouble.bad_lines += job ? 0 : 1;
    if (!job || job->uid != query.uid.value_or(job->uid)) continue;
    if (query.job.empty() || query.job == job->alias || query.job == std::to_string(job->id)) {
      visit(*job);
    }
  }
}

}  // namespace

void visit_fields(RecordOf<Waiting> auto& waiting, auto& visitor) {
  visitor.field("ticks", waiting.ticks);
  visitor.field("bytes", waiting.bytes);
}

void visit_fields(RecordOf<RailTraffic> auto& rail, auto& visitor) {
  visitor.field("rail", rail.rail);
  visitor.field("ports", rail.ports);
  visitor.field("s", rail.seconds);
  visitor.sparse("shared_s", rail.shared_seconds, 0.0);
  visitor.field("sent", rail.sent);
  visitor.field("received", rail.received);
  visitor.sparse("waiting", rail.waiting, Waiting{});
}

void visit_fields(RecordOf<PortWaiting> auto& port, auto& visitor) {
  visitor.field("node", port.node);
  visitor.field("rail", port.rail);
  visitor.field("waiting", port.waiting);
}

void visit_fields(RecordOf<UplinkTraffic> auto& uplinks, auto& visitor) {
  visitor.field("busiest", uplinks.busiest);
  visitor.field("load", uplinks.load);
  visitor.sparse("waiting", uplinks.waiting, Waiting{});
  visitor.sparse("others", uplinks.others, Waiting{});
}

void visit_fields(RecordOf<Suspect> auto& suspect, auto& visitor) {
  visitor.sparse("job", suspect.job, "");
  visitor.sparse("uid", suspect.uid, 0U);
  visitor.field("sent", suspect.sent);
}

void visit_fields(RecordOf<RunTraffic> auto& traffic, auto& visitor) {
  visitor.field("rails", traffic.rails);
  visitor.sparse("peers", traffic.peers, Waiting{});
  visitor.sparse("worst_port", traffic.worst_port, std::nullopt);
  visitor.sparse("uplinks", traffic.uplinks, std::nullopt);
  visitor.sparse("suspects", traffic.suspects, std::vector<Suspect>{});
  visitor.field("sweeps", traffic.sweeps);
  visitor.field("slowdown_sum", traffic.slowdown_sum);
  visitor.field("worst_slowdown", traffic.worst_slowdown);
}

void visit_fields(RecordOf<JobRecord> auto& job, auto& visitor) {
  visitor.field("id", job.id);
  visitor.sparse("alias", job.alias, "");
  visitor.optional("uid", job.uid);
  visitor.sparse("partition", job.partition, "");
  visitor.sparse("state", job.state, "");
  visitor.optional("eligible", job.eligible);
  visitor.optional("start", job.start);
  visitor.optional("end", job.end);
  visitor.optional("nodes", job.nodes);
  visitor.optional("gpus", job.gpus);
  visitor.sparse("hosts", job.hosts, "");
  visitor.sparse("verdict", job.verdict, "");
  visitor.sparse("traffic", job.traffic, std::nullopt);
}

std::string to_job_line(const JobRecord& job) { return to_stored_json(kJobFormat, job); }

std::optional<JobRecord> parse_job_line(std::string_view line) try {
  JobRecord job;
  read_stored_json(kJobFormat, line, "", job);
  // Times are held to the range of the counts, so that no sum or difference of them can overflow.
  const bool in_range = std::max({job.eligible, job.start, job.end}) <= UINT32_MAX;
  if (job.id == 0 || (job.end < job.start && !(job.end == 0 && job.traffic)) || !in_range)
    return std::nullopt;
  return job;
} catch (const InputError&) {
  return std::nullopt;
}

std::string_view verdict_in(std::string_view comment) {
  while (!comment.empty()) {
    const std::string_view line = take_line(comment);
    if (line.starts_with("railyard: placed ") || line.starts_with("railyard: shadow ")) return line;
  }
  return {};
}

std::string history_folder(const HistorySettings& settings,
                           const std::string& state_save_location) {
  return settings.folder.empty() ? state_save_location + "/railyard_history" : settings.folder;
}

void make_history_folder(const std::string& folder) {
  if (!stamp_of(folder).exists()) make_folder(folder, 0755);
}

std::uint64_t fault_log_bytes(std::uint64_t history_bytes) {
  return std::min(kLargestLogFile, history_bytes / 16);
}

std::string traffic_folder(const std::string& state_dir) { return state_dir + "/traffic"; }

std::uint64_t traffic_log_bytes(std::uint64_t history_bytes) { return history_bytes / 8; }

void JobLog::prepare() const {
  make_history_folder(options_.folder);
  make_folder(options_.folder + "/jobs", options_.is_private ? 0700 : 0755);
  if (options_.is_private) make_folder(options_.folder + "/users", 0711);
}

std::uint64_t JobLog::file_bytes() const {
  return std::min(kLargestLogFile, options_.max_bytes / 8);
}

void JobLog::remember(const JobRecord& job) {
  recent_[next_recent_++ % kRecentJobs] = job.key();
  last_end_ = std::max(last_end_, job.end);
}

void JobLog::catch_up() {
  prepare();
  const std::vector<std::uint64_t> numbers = log_numbers(options_.folder);
  const FileStamp newest =
      stamp_of(log_file(options_.folder, numbers.empty() ? 1 : numbers.back()));
  if (newest == newest_) return;
  recent_.assign(kRecentJobs, 0);
  last_end_ = 0;
  JobLogTrouble ignored;
  const auto take = [this](const JobRecord& job) { remember(job); };
  for (const auto number : std::span(numbers).last(std::min<std::size_t>(numbers.size(), 2))) {
    read_log_file(log_file(options_.folder, number), {}, take, ignored);
  }
  newest_ = newest;
  drop_oldest();
}

std::int64_t JobLog::horizon() {
  catch_up();
  return last_end_ - kEndsOutOfOrder;
}

// This runs only when a new file begins, so it leaves room for all that grows until the next.
void JobLog::drop_oldest() const {
  std::vector<FileStamp> logs;
  for (const std::uint64_t number : log_numbers(options_.folder)) {
    logs.push_back(stamp_of(log_file(options_.folder, number)));
  }
  if (logs.empty()) return;
  std::ranges::reverse(logs);
  std::vector<FileStamp> copies;
  std::error_code none;
  for (const auto& entry : std::filesystem::directory_iterator(options_.folder + "/users", none)) {
    copies.push_back(stamp_of(entry.path()));
  }
  std::ranges::sort(copies, std::greater(), &FileStamp::changed);
  const std::int64_t all = options_.max_bytes;
  const std::int64_t newest = file_bytes();
  const std::int64_t growth = options_.is_private ? newest : 0;
  const std::string faults = faults_path(options_.folder);
  const std::int64_t for_faults =
      std::max<std::int64_t>(stamp_of(faults).size, fault_log_bytes(all)) +
      stamp_of(faults + ".bad").size;
  const std::int64_t for_copies = growth + keep_what_fits(copies, all / 2 - growth);
  keep_what_fits(std::span(logs).subspan(1),
                 all - for_faults - for_copies - std::max(newest, logs.front().size));
  // A user's copy is deleted once the log no longer has any of the jobs in it.
  const auto dropped = std::ranges::find_if(
      logs, [](const FileStamp& file) { return !stamp_of(file.path).exists(); });
  for (const FileStamp& copy : copies) {
    if (dropped != logs.end() && copy.modified_at < dropped->modified_at) unlink(copy.path.c_str());
  }
}

// These are only copies, so one that cannot be written holds up neither the log nor the others.
void JobLog::write_copy(std::uint32_t uid, const std::function<void()>& write) try {
  write();
  failing_users_.erase(uid);
} catch (const std::system_error& error) {
  if (!failing_users_.insert(uid).second) return;
  problems_.push_back(fmt::format("{}; user {} will miss jobs in the history", error.what(), uid));
}

void JobLog::copy_to_users(std::span<const JobRecord* const> jobs) {
  std::map<std::uint32_t, std::string> lines;
  for (const JobRecord* job : jobs) lines[job->uid] += line_for_owner(*job);
  for (const auto& own : lines) {
    write_copy(own.first, [&] {
      copy_to_user(options_.folder, own.first, own.second,
                   std::min(file_bytes(), kLargestUserFile));
    });
  }
}

void JobLog::replace_running(std::span<const JobRecord> jobs) {
  prepare();
  std::string all;
  std::map<std::uint32_t, std::string> lines;
  for (const JobRecord& job : jobs) {
    all += to_job_line(job);
    if (options_.is_private) lines[job.uid] += line_for_owner(job);
  }
  write_file_atomically(running_file(options_.folder), all);
  for (const auto& own : lines) {
    write_copy(own.first, [&] {
      replace_users_file(running_file(options_.folder, own.first), own.first, own.second);
    });
  }
  std::error_code none;
  for (const auto& entry : std::filesystem::directory_iterator(options_.folder + "/users", none)) {
    const auto uid = parse_number<std::uint32_t>(entry.path().stem().string());
    if (entry.path().extension() == kRunningEnding && uid && !lines.contains(*uid)) {
      unlink(entry.path().c_str());
    }
  }
}

void JobLog::write_lines(std::span<const JobRecord* const> jobs, const std::string& lines) {
  const std::vector<std::uint64_t> numbers = log_numbers(options_.folder);
  const std::uint64_t last = numbers.empty() ? 1 : numbers.back();
  const std::uint64_t size = stamp_of(log_file(options_.folder, last)).size;
  const bool full = size > 0 && size + lines.size() > file_bytes();
  const std::string path = log_file(options_.folder, full ? last + 1 : last);
  require_room(options_.folder, lines.size());
  const OpenFile file(open_to_append(path));
  fchmod(file.fd(), 0644);
  append_lines(file, path, lines);
  for (const JobRecord* job : jobs) remember(*job);
  newest_ = stamp_of(path);
  if (options_.is_private) copy_to_users(jobs);
  if (full) drop_oldest();
  if (fdatasync(file.fd()) != 0) fail_to_log(path);
}

void JobLog::append(std::span<const JobRecord> jobs) {
  catch_up();
  std::vector<const JobRecord*> batch;
  std::string lines;
  for (const JobRecord& job : jobs) {
    const auto is_same = [&job](const JobRecord* other) { return other->key() == job.key(); };
    if (std::ranges::count(recent_, job.key()) > 0 || std::ranges::any_of(batch, is_same)) continue;
    const std::string line = to_job_line(job);
    if (!batch.empty() && lines.size() + line.size() > std::min(file_bytes(), kLargestUserFile)) {
      write_lines(batch, lines);
      batch.clear();
      lines.clear();
    }
    batch.push_back(&job);
    lines += line;
  }
  if (!batch.empty()) write_lines(batch, lines);
}

JobLogTrouble read_job_log(const std::string& folder, const JobQuery& query,
                           const JobVisitor& visit) {
  JobLogTrouble trouble;
  std::error_code error;
  for (const std::uint64_t number : log_numbers(folder, error)) {
    read_log_file(log_file(folder, number), query, visit, trouble);
  }
  if (error == std::errc::permission_denied && query.uid) {
    for (const bool older : {true, false}) {
      read_log_file(user_file(folder, *query.uid, older), query, visit, trouble);
    }
  } else if (error && error != std::errc::no_such_file_or_directory) {
    trouble.problem = folder + ": " + error.message();
  }
  return trouble;
}

JobLogTrouble read_running_jobs(const std::string& folder, const JobQuery& query,
                                const JobVisitor& visit) {
  JobLogTrouble trouble;
  const std::string all = running_file(folder);
  const bool is_hidden = stamp_of(all).error == EACCES && query.uid;
  read_log_file(is_hidden ? running_file(folder, *query.uid) : all, query, visit, trouble);
  return trouble;
}

}  // namespace railyard
