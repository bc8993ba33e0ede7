#include "plugin/engine/recorder.h"

#include <fmt/core.h>

#include <algorithm>
#include <ctime>
#include <iterator>
#include <utility>

#include "topo/base/strings.h"
#include "topo/history/fault_log.h"

namespace railyard {
namespace {

/// While the disk is full, so much waits in memory: some 70,000 jobs.
constexpr std::size_t kMostQueuedBytes = 32U << 20;
constexpr std::int64_t kFaultRetrySeconds = 10;

std::size_t bytes_of(const JobRecord& job) {
  return sizeof job + job.hosts.size() + job.verdict.size();
}

std::string alias_of(const railyard_ended_job& job) {
  if (job.array_id != 0) return fmt::format("{}_{}", job.array_id, job.task);
  return job.leader_id != 0 ? fmt::format("{}+{}", job.leader_id, job.component) : "";
}

void move_all(std::vector<JobRecord>& from, std::vector<JobRecord>& to) {
  std::ranges::move(from, std::back_inserter(to));
  from = {};
}

}  // namespace

void Recorder::add(const railyard_ended_job& job) {
  const std::string_view verdict = verdict_in(job.comment);
  if (verdict.empty()) return;
  add({.id = job.id,
       .alias = alias_of(job),
       .uid = job.uid,
       .partition = job.partition,
       .state = job.state,
       .eligible = job.eligible,
       .start = job.start,
       .end = std::max(job.start, job.end),
       .nodes = job.nodes,
       .gpus = job.gpus,
       .hosts = job.hosts,
       .verdict = std::string(verdict)},
      job.recalled);
}

void Recorder::add(JobRecord record, bool recalled) {
  const std::lock_guard lock(mutex_);
  if (bytes_ + bytes_of(record) > kMostQueuedBytes) {
    dropped_ += recalled ? 0 : 1;
    return;
  }
  std::vector<JobRecord>& queue = recalled ? queue_.recalled : queue_.ended;
  queue.push_back(std::move(record));
  bytes_ += bytes_of(queue.back());
}

void Recorder::write_jobs(const HistorySettings& settings) {
  {
    const std::lock_guard lock(mutex_);
    move_all(queue_.ended, unwritten_.ended);
    move_all(queue_.recalled, unwritten_.recalled);
  }
  const std::uint64_t bytes_in_all = std::uint64_t{settings.megabytes} << 20;
  const JobLogOptions options{history_folder(settings, state_save_location_),
                              bytes_in_all - traffic_log_bytes(bytes_in_all), is_private_};
  const bool any = !unwritten_.ended.empty() || !unwritten_.recalled.empty();
  if (!any && !slurm_.in_control()) return;
  // A history that is no longer added to must still follow PrivateData.
  const bool wanted = options.max_bytes != 0 && any;
  if ((!log_ || log_->options() != options) && (wanted || stamp_of(options.folder).exists())) {
    log_.reset();
    JobLog(options).prepare();
    log_.emplace(options);
  }
  if (!any) return;
  std::size_t bytes = 0;
  if (wanted && log_) {
    const std::int64_t horizon = log_->horizon();
    std::vector<JobRecord> recalled = unwritten_.recalled;
    std::erase_if(recalled, [horizon](const JobRecord& job) { return job.end < horizon; });
    std::ranges::stable_sort(recalled, {}, &JobRecord::end);
    log_->append(recalled);
    // In pieces, since after a failure the log knows only so many jobs again.
    constexpr std::size_t kPiece = 4096;
    while (written_ < unwritten_.ended.size()) {
      const auto rest = std::span(unwritten_.ended).subspan(written_);
      log_->append(rest.first(std::min(kPiece, rest.size())));
      written_ += std::min(kPiece, rest.size());
    }
    for (const std::string& problem : log_->take_problems()) {
      slurm_.log(RAILYARD_LOG_ERROR, printable(problem).c_str());
    }
  }
  for (const auto* jobs : {&unwritten_.ended, &unwritten_.recalled}) {
    for (const JobRecord& job : *jobs) bytes += bytes_of(job);
  }
  unwritten_ = {};
  written_ = 0;
  std::unique_lock lock(mutex_);
  bytes_ -= bytes;
  const std::size_t dropped = std::exchange(dropped_, 0);
  lock.unlock();
  if (dropped == 0) return;
  slurm_.log(
      RAILYARD_LOG_ERROR,
      fmt::format("the history lacks {} jobs that ended while it could not be written", dropped)
          .c_str());
}

void Recorder::write_faults(const LoadedFiles& files) {
  const HistorySettings& settings = files.config.history;
  if (!slurm_.in_control() || !files.map || files.config.off_for_all() || settings.megabytes == 0) {
    recorded_map_.reset();
    return;
  }
  if (recorded_map_.lock() == files.map) return;
  const std::string folder = history_folder(settings, state_save_location_);
  make_history_folder(folder);
  record_faults(folder, *files.map, std::time(nullptr),
                fault_log_bytes(std::uint64_t{settings.megabytes} << 20));
  recorded_map_ = files.map;
}

void Recorder::attempt(std::string& last_problem, const auto& write) noexcept try {
  std::string problem;
  try {
    write();
  } catch (const std::exception& failure) {
    problem = printable(failure.what());
  }
  if (problem.empty() == std::exchange(last_problem, problem).empty()) return;
  {
    const std::lock_guard lock(mutex_);
    problem_ = job_problem_.empty() ? fault_problem_ : job_problem_;
  }
  const std::string line =
      problem.empty() ? "the history is written again" : problem + "; the history waits for that";
  slurm_.log(problem.empty() ? RAILYARD_LOG_INFO : RAILYARD_LOG_ERROR, line.c_str());
} catch (const std::exception&) {
  return;  // Out of memory. The next poll tries again.
}

void Recorder::poll(const LoadedFiles& files) noexcept {
  attempt(job_problem_, [&] { write_jobs(files.config.history); });
  const std::int64_t now = std::time(nullptr);
  if (now < next_fault_try_) return;
  attempt(fault_problem_, [&] { write_faults(files); });
  if (!fault_problem_.empty()) next_fault_try_ = now + kFaultRetrySeconds;
}

std::string Recorder::problem() {
  const std::lock_guard lock(mutex_);
  return problem_;
}

}  // namespace railyard
