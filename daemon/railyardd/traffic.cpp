#include "daemon/railyardd/traffic.h"

#include <algorithm>
#include <filesystem>

#include "daemon/common/running_jobs.h"
#include "daemon/railyardd/service.h"
#include "topo/slurm/site_records.h"

namespace railyard {
namespace {

/// Of the runs that wait for a full disk.
constexpr std::size_t kMostUnwrittenRuns = 10'000;

// It names jobs, so it is in the folder that PrivateData closes.
std::string counts_path(const std::string& folder) { return folder + "/jobs/counters.json"; }

std::vector<NodeHolder> holders_in_slurm(const Config& config, const RailMap& map) {
  const std::vector<SlurmJob> jobs = slurm_jobs();
  const Placer placer(map, config.routing);
  const NodeIndex index(map);
  RunningJobs running(placer, jobs);
  std::vector<NodeHolder> holders;
  for (const SlurmJob& job : jobs) {
    const std::optional<JobRecord> run = run_of(job);
    if (!run) continue;
    NodeHolder& holder = holders.emplace_back(NodeHolder{*run, nodes_in_map(index, job)});
    if (run->end == 0 && run->nodes > 1) holder.placement.cost = running.cost_today(job, config);
  }
  return holders;
}

}  // namespace

TrafficKeeper::TrafficKeeper(const std::string& state_dir) : folder_(traffic_folder(state_dir)) {
  read_running_jobs(folder_, {}, [this](const JobRecord& run) { running_[run.key()] = run; });
  try {
    ports_ = read_metered_ports(counts_path(folder_));
  } catch (const InputError& error) {
    log_line(Severity::Warning, error.what());
  }
  // After a crash they would be older than the runs, which would then get some traffic twice.
  unlink(counts_path(folder_).c_str());
}

void TrafficKeeper::settle(const Config& config, const RailMap& map, const Marks& marks,
                           std::int64_t now) {
  const SiteRecords site = site_records(config);
  // Where slurm.conf cannot be read, nothing says that the jobs are public.
  const JobLogOptions options{folder_,
                              traffic_log_bytes(std::uint64_t{config.history.megabytes} << 20),
                              site.is_private || site.state_save_location.empty()};
  if (!log_ || log_->options() != options) log_.emplace(options);
  // A log that is no longer added to must still follow PrivateData.
  if (stamp_of(folder_).exists()) log_->prepare();
  if (ports_.empty() && running_.empty()) return;
  save_load(config.state_dir, load_of(ports_, map, now));
  const bool any_news = std::ranges::any_of(
      ports_, [](const auto& entry) { return entry.second.is_new && entry.second.flow; });
  const bool wanted = options.max_bytes != 0 && !config.off_for_all();
  if (!wanted || (!any_news && running_.empty()) || !slurm_is_up()) return;
  RailMap marked = map;
  apply_marks(marks, marked);
  for (JobRecord& run :
       charge_runs(running_, ports_, marked, holders_in_slurm(config, marked), now)) {
    if (ended_.size() < kMostUnwrittenRuns) ended_.push_back(std::move(run));
  }
  log_->append(ended_);
  ended_.clear();
  std::vector<JobRecord> runs;
  runs.reserve(running_.size());
  for (const auto& entry : running_) runs.push_back(entry.second);
  log_->replace_running(runs);
  for (const std::string& problem : log_->take_problems()) log_line(Severity::Warning, problem);
}

void TrafficKeeper::hand_over() const {
  if (ports_.empty()) return;
  std::filesystem::create_directories(folder_ + "/jobs");
  save_metered_ports(counts_path(folder_), ports_);
}

}  // namespace railyard
