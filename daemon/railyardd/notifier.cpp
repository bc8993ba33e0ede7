#include "daemon/railyardd/notifier.h"

#include <fmt/core.h>

#include <algorithm>
#include <ctime>
#include <set>

#include "daemon/railyardd/service.h"
#include "topo/store/codec.h"
#include "topo/store/map_json.h"

namespace railyard {

void visit_fields(RecordOf<JobNotice> auto& notice, auto& visitor) {
  visitor.field("job", notice.job);
  visitor.field("start", notice.start);
  visitor.field("line", notice.line);
}

void visit_fields(RecordOf<Notices> auto& notices, auto& visitor) {
  visitor.field("faults", notices.faults);
  visitor.field("jobs", notices.jobs);
  visitor.field("findings", notices.findings);
}

namespace {

constexpr JsonFormat kNoticesFormat{.noun = "file of notices",
                                    .advice = "only faults that begin from now on are told"};
constexpr std::chrono::milliseconds kMarksPoll{250};
constexpr std::chrono::seconds kFirstRetry{1};
constexpr std::chrono::seconds kLongestRetry{16};
// A script that has not been launched yet would lose its line, and one with no trap yet would die.
constexpr std::int64_t kLaunchSeconds = 2;
// Each scancel fetches every job from the controller, so it is given many.
constexpr std::size_t kJobsAtOnce = 50;
constexpr std::size_t kMostWaitingFindings = 1000;

std::string key_of(const FaultRecord& fault) {
  return fmt::format("{}@{}", fault.id, fault.first_seen);
}

// The controller follows a mark also while railyardd is away, so later jobs started with it.
void date_marks(FaultLog& log, const Marks& marks) {
  std::map<std::string_view, std::int64_t> latest;
  for (const PortMark& mark : marks.ports) {
    latest[mark.node] = std::max(latest[mark.node], mark.remark.at);
  }
  for (FaultRecord& fault : log) {
    const auto marked = latest.find(fault.finding.node);
    if (fault.finding.kind != FindingKind::MarkedPort || marked == latest.end()) continue;
    fault.first_seen = std::min(fault.first_seen, marked->second);
  }
}

// A refusal, as for a job that has just ended or has no output, is final. Only a controller that
// has gone away is worth another try, and then this throws.
void ask_slurm_to(std::string_view what, const std::function<void()>& call) try {
  call();
} catch (const std::runtime_error& error) {
  if (!slurm_is_up()) throw;
  log_line(Severity::Warning, fmt::format("cannot {}: {}", what, error.what()));
}

// False if it has overrun its time.
bool run_finding_program(const DaemonSettings& settings, std::string finding) try {
  const auto deadline = std::min<std::chrono::seconds>(
      std::chrono::seconds(settings.finding_timeout_seconds), std::chrono::days(1));
  const ProcessResult result =
      run_site_program(settings.finding_program, std::move(finding), deadline);
  if (result.timed_out) {
    log_line(Severity::Warning, fmt::format("{} has not finished within the FindingTimeout of {} s",
                                            settings.finding_program, deadline.count()));
  } else if (result.status != 0) {
    log_line(Severity::Warning,
             fmt::format("{} has failed with status {}: {:.300}", settings.finding_program,
                         result.status, printable(trim(result.errors))));
  }
  return !result.timed_out;
} catch (const std::exception& error) {
  log_line(Severity::Warning, fmt::format("cannot run FindingProgram: {}", error.what()));
  return true;
}

}  // namespace

Notifier::Notifier(const Config& config, const RailMap* map)
    : path_(config.state_dir + "/notices.json"),
      config_(config),
      mark_folders_(site_records(config).mark_folders()) {
  try {
    if (load_stored_json(kNoticesFormat, path_, notices_)) return;
  } catch (const InputError& error) {
    log_line(Severity::Warning, error.what());
    notices_ = {};
  }
  try {
    if (map != nullptr && !stamp_of(faults_path(config.state_dir)).exists()) {
      record_faults(config.state_dir, *map, std::min(map->scanned_at, std::time(nullptr)));
    }
    for (const FaultRecord& fault : load_faults(config.state_dir)) {
      notices_.faults[key_of(fault)] = true;
    }
  } catch (const std::exception&) {
    // The sweep reports what is wrong with the log.
  }
  save();
}

Notifier::~Notifier() {
  if (!jobs_thread_.joinable()) return;
  {
    const std::scoped_lock lock(mutex_, notices_mutex_);
    request_stop();
  }
  changed_.notify_one();
  findings_added_.notify_one();
  jobs_thread_.join();
  program_thread_.join();
}

void Notifier::start() {
  jobs_thread_ = std::thread([this] { follow_records(); });
  program_thread_ = std::thread([this] { follow_findings(); });
}

void Notifier::run_once() try {
  if (!tell_jobs() && !notices_.jobs.empty()) {
    std::this_thread::sleep_for(std::chrono::seconds(kLaunchSeconds));
    tell_jobs();
  }
  while (report_finding()) continue;
} catch (const Stopped&) {
  // The next run goes on from here.
}

std::unique_lock<std::mutex> Notifier::lock_records(const Config& config, const SiteRecords& site) {
  std::unique_lock lock(mutex_);
  config_ = config;
  mark_folders_ = site.mark_folders();
  due_ = true;
  changed_.notify_one();
  return lock;
}

void Notifier::follow_records() try {
  using Clock = std::chrono::steady_clock;
  std::chrono::seconds pause = kFirstRetry;
  for (auto retry_at = Clock::time_point::max();;) {
    {
      std::unique_lock lock(mutex_);
      changed_.wait_for(lock, kMarksPoll, [this] { return due_ || stop_is_requested; });
      throw_if_stopped();
      const bool marked = record_new_marks();
      if (std::exchange(due_, false) || marked) {
        pause = kFirstRetry;
      } else if (Clock::now() < retry_at) {
        continue;
      }
    }
    retry_at = tell_jobs() ? Clock::time_point::max() : Clock::now() + pause;
    pause = std::min(pause * 2, kLongestRetry);
  }
} catch (const Stopped&) {
  // What has been told is saved.
}

// The sweep may be replacing the map meanwhile, but it then records that one after this.
bool Notifier::record_new_marks() try {
  std::vector<FileStamp> stamps;
  for (const std::string& folder : mark_folders_) {
    if (FileStamp stamp = stamp_of(marks_path(folder)); stamp.exists()) stamps.push_back(stamp);
  }
  if (std::exchange(marks_seen_, stamps) == stamps) return false;
  keep_records(config_, load_map(config_.map_path()), load_marks(mark_folders_),
               std::time(nullptr));
  return true;
} catch (const std::exception&) {
  // The next sweep does the same, and reports it.
  return false;
}

bool Notifier::tell_jobs() try {
  const Config config = settings();
  const FaultLog& log = faults_.read(config.state_dir);
  const auto is_settled = [this](const FaultRecord& fault) {
    const auto seen = notices_.faults.find(key_of(fault));
    return seen != notices_.faults.end() && seen->second;
  };
  const bool has_news = !std::ranges::all_of(log, is_settled);
  if (!has_news && notices_.jobs.empty()) return true;
  std::optional<std::vector<WholeJob>> jobs;
  try {
    if (slurm_is_up()) jobs = whole_jobs(slurm_started_jobs());
  } catch (const std::runtime_error& error) {
    log_problem(error.what());
  }
  if (has_news) take_news(config, log, jobs);
  if (!jobs) return false;
  const bool done = deliver(config, log, *jobs);
  last_problem_.clear();
  return done;
} catch (const std::exception& error) {
  log_problem(error.what());
  return false;
}

void Notifier::take_news(const Config& config, FaultLog log,
                         const std::optional<std::vector<WholeJob>>& jobs) {
  const std::int64_t window = config.daemon.flaps.window_seconds;
  Marks marks;
  try {
    marks = load_marks(site_records(config).mark_folders());
  } catch (const InputError&) {
    // The sweep reports it, and the jobs should hear all the same.
  }
  std::map<std::string, bool> seen;
  std::vector<const FaultRecord*> faults;
  std::set<const FaultRecord*> fresh;
  std::map<const FaultRecord*, std::optional<std::vector<SlurmJob>>> for_program;
  for (const FaultRecord& fault : log) {
    faults.push_back(&fault);
    const auto before = notices_.faults.find(key_of(fault));
    const bool is_new = before == notices_.faults.end();
    if (is_new || !before->second) fresh.insert(&fault);
    seen[key_of(fault)] = jobs || !fresh.contains(&fault);
    if (is_new && !config.daemon.finding_program.empty() && !has_come_back(fault, log, window) &&
        marks.silence_of(fault.id, std::time(nullptr)) == nullptr) {
      for_program[&fault] = jobs ? std::optional(std::vector<SlurmJob>()) : std::nullopt;
    }
  }
  if (!jobs && seen == notices_.faults) return;
  date_marks(log, marks);

  std::vector<JobNotice> notices;
  const FaultMatcher matcher(faults);
  for (const WholeJob& job : jobs.value_or(std::vector<WholeJob>())) {
    std::vector<const FaultRecord*> met;
    for (const std::size_t i : matcher.met_by(job.record)) {
      met.push_back(faults[i]);
      if (for_program.contains(faults[i])) for_program[faults[i]]->push_back(job);
    }
    if (!job.is_told(config)) continue;
    const auto news = news_to(job.record, met, fresh, window);
    if (!news.empty()) notices.push_back({job.id, job.start, news_line(job, news)});
  }

  const std::lock_guard lock(notices_mutex_);
  notices_.faults = std::move(seen);
  for (JobNotice& notice : notices) {
    std::erase_if(notices_.jobs, [&](const JobNotice& old) { return old.job == notice.job; });
    notices_.jobs.push_back(std::move(notice));
  }
  for (const auto& [fault, its_jobs] : for_program) {
    notices_.findings.push_back(finding_json(*fault, its_jobs));
  }
  if (notices_.findings.size() > kMostWaitingFindings) {
    log_line(
        Severity::Warning,
        fmt::format("FindingProgram is {} findings behind, and does not get the last {}",
                    notices_.findings.size(), notices_.findings.size() - kMostWaitingFindings));
    notices_.findings.resize(kMostWaitingFindings);
  }
  save();
  findings_added_.notify_one();
}

bool Notifier::deliver(const Config& config, const FaultLog& log,
                       const std::vector<WholeJob>& jobs) {
  std::map<std::pair<std::uint32_t, std::int64_t>, const WholeJob*> runs;
  for (const WholeJob& job : jobs) {
    if (job.is_told(config)) runs[{job.id, job.start}] = &job;
  }
  const auto job_of = [&](const JobNotice& notice) { return runs[{notice.job, notice.start}]; };
  const auto change = [this](const auto& edit) {
    const std::lock_guard lock(notices_mutex_);
    edit();
    save();
  };
  std::vector<JobNotice>& owed = notices_.jobs;
  const auto has_ended = [&](const JobNotice& notice) { return job_of(notice) == nullptr; };
  if (std::ranges::any_of(owed, has_ended)) change([&] { std::erase_if(owed, has_ended); });

  // A fault may be gone by the time that its job can hear of it. The notice stays in case it
  // returns.
  std::vector<const FaultRecord*> open;
  for (const FaultRecord& fault : log) {
    if (fault.cleared_at == 0) open.push_back(&fault);
  }
  const FaultMatcher matcher(open);
  const auto is_due = [&](const JobNotice& notice) {
    return notice.line.empty() ||
           std::ranges::any_of(matcher.met_by(job_of(notice)->record),
                               [&](std::size_t i) { return open[i]->first_seen >= notice.start; });
  };

  const std::int64_t launched = std::time(nullptr) - kLaunchSeconds;
  for (std::size_t told = 0;;) {
    // By signal, and the jobs that have none.
    std::map<std::optional<JobSignal>, std::set<std::string>> batch;
    std::size_t count = 0;
    for (JobNotice& notice : owed) {
      const WholeJob& job = *job_of(notice);
      if (!job.running || job.start > launched || !is_due(notice)) continue;
      if (!notice.line.empty()) {
        ask_slurm_to("tell job " + job.name, [&] { slurm_notify(job.id, notice.line); });
        change([&] { notice.line.clear(); });
      }
      batch[job.signal].insert(job.name);
      if (++count == kJobsAtOnce) break;
    }
    for (const auto& each : batch) {
      const std::set<std::string>& names = each.second;
      if (each.first) {
        ask_slurm_to("signal jobs", [&] {
          slurm_signal({names.begin(), names.end()}, *each.first);
        });
      }
      change([&] {
        std::erase_if(owed, [&](const JobNotice& notice) {
          return notice.line.empty() && names.contains(job_of(notice)->name);
        });
      });
    }
    told += count;
    if (count == kJobsAtOnce) continue;
    if (told > 0) log_line(Severity::Info, fmt::format("jobs told of a new fault: {}", told));
    return std::ranges::none_of(owed, is_due);
  }
}

void Notifier::follow_findings() try {
  for (;;) {
    {
      std::unique_lock lock(notices_mutex_);
      findings_added_.wait(lock,
                           [this] { return !notices_.findings.empty() || stop_is_requested; });
    }
    throw_if_stopped();
    report_finding();
  }
} catch (const Stopped&) {
  // A finding that was cut short stays for the next run.
}

bool Notifier::report_finding() {
  const DaemonSettings daemon = settings().daemon;
  std::unique_lock lock(notices_mutex_);
  if (notices_.findings.empty()) return false;
  std::string finding = notices_.findings.front();
  lock.unlock();
  const bool in_time =
      daemon.finding_program.empty() || run_finding_program(daemon, std::move(finding));
  lock.lock();
  notices_.findings.erase(notices_.findings.begin());
  save();
  return in_time;
}

Config Notifier::settings() {
  const std::lock_guard lock(mutex_);
  return config_;
}

void Notifier::log_problem(const std::string& problem) {
  if (std::exchange(last_problem_, problem) == problem) return;
  log_line(Severity::Warning, "cannot tell jobs of faults yet: " + problem);
}

void Notifier::save() try {
  write_file_atomically(path_, to_stored_json(kNoticesFormat, notices_));
  // Later versions keep the mode, and they name jobs that PrivateData may hide.
  chmod(path_.c_str(), 0600);
} catch (const std::exception& error) {
  log_line(Severity::Warning, fmt::format("a restart may repeat notices: {}", error.what()));
}

}  // namespace railyard
