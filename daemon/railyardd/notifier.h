// Tells running jobs and the site's FindingProgram of what is new in StateDir's log of faults.
//
// Slurm may be slow and the program may hang, so each has a thread, and no sweep waits for them.
// What is still owed is kept in StateDir, so that a restart neither repeats nor loses it.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "daemon/railyardd/fault_news.h"
#include "daemon/railyardd/records.h"

namespace railyard {

/// What one run of a job is owed: the line unless that is empty, and then its signal if it has one.
struct JobNotice {
  std::uint32_t job = 0;
  std::int64_t start = 0;
  std::string line;
};

struct Notices {
  /// The log's records that have been seen, as ID@FIRST_SEEN, and whether their jobs are known yet.
  std::map<std::string, bool> faults;
  std::vector<JobNotice> jobs;
  /// Inputs for FindingProgram, the oldest first.
  std::vector<std::string> findings;
};

class Notifier {
 public:
  /// Takes up what an earlier run left. Where there was none, what the log and `map` have so far is
  /// no news. `map` may be null.
  Notifier(const Config& config, const RailMap* map);
  Notifier(const Notifier&) = delete;
  Notifier& operator=(const Notifier&) = delete;
  /// After start(), this calls request_stop().
  ~Notifier();

  /// Starts the threads. They also enter new marks in the log, with no sweep.
  void start();

  /// In place of that: does what can be done now, until the program overruns its time.
  void run_once();

  /// Hold this while writing the log or the marks. The news then goes out, under these settings.
  [[nodiscard]] std::unique_lock<std::mutex> lock_records(const Config& config,
                                                          const SiteRecords& site);

 private:
  void follow_records();
  bool record_new_marks();
  /// Whether nothing more is due to any job.
  bool tell_jobs();
  void take_news(const Config& config, FaultLog log,
                 const std::optional<std::vector<WholeJob>>& jobs);
  /// Whether all has gone out, but for news of faults that are gone again.
  bool deliver(const Config& config, const FaultLog& log, const std::vector<WholeJob>& jobs);
  void follow_findings();
  /// Whether there was a finding, and the program has ended in time.
  bool report_finding();
  Config settings();
  void log_problem(const std::string& problem);
  void save();

  const std::string path_;

  /// For the members down to the next blank line.
  std::mutex mutex_;
  std::condition_variable changed_;
  Config config_;
  std::vector<std::string> mark_folders_;
  bool due_ = true;

  /// For notices_.findings and the file. The rest of notices_ belongs to the jobs' thread, which
  /// holds this to change it.
  std::mutex notices_mutex_;
  std::condition_variable findings_added_;
  Notices notices_;

  StoredFaults faults_;
  std::vector<FileStamp> marks_seen_;
  std::string last_problem_;
  std::thread jobs_thread_;
  std::thread program_thread_;
};

}  // namespace railyard
