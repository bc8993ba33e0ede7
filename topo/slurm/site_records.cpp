#include "topo/slurm/site_records.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <filesystem>
#include <map>

#include "topo/base/bits.h"
#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/process.h"
#include "topo/base/strings.h"
#include "topo/slurm/slurm_conf.h"

namespace railyard {

std::vector<std::string> SiteRecords::mark_folders() const {
  if (state_dir.empty()) return {};
  std::error_code unknown;
  const bool one = state_save_location.empty() ||
                   std::filesystem::equivalent(state_dir, state_save_location, unknown);
  return one ? std::vector{state_dir} : std::vector{state_dir, state_save_location};
}

bool SiteRecords::is_admin() const { return geteuid() == 0 || geteuid() == slurm_uid; }

SiteRecords site_records(const Config& config) {
  SiteRecords site{.state_dir = config.state_dir, .history = config.history.folder};
  try {
    const SlurmConf conf = read_slurm_conf(default_slurm_conf());
    site.state_save_location = conf.state_save_location();
    site.history = history_folder(config.history, site.state_save_location);
    site.slurm_uid = user_id(conf.value("SlurmUser")).value_or(0);
    // Slurm too looks for these words anywhere in the value.
    const std::string hidden = to_lower(conf.value("PrivateData"));
    site.is_private = std::ranges::any_of(std::array{"job", "usage", "all"}, [&](const char* word) {
      return hidden.find(word) != std::string::npos;
    });
  } catch (const InputError&) {
    // Railyard also runs where Slurm does not.
  }
  return site;
}

FaultLog known_faults(const SiteRecords& site, const RailMap* map,
                      std::vector<std::string>& problems) {
  FaultLog log;
  for (const std::string& folder : {site.state_dir, site.history}) {
    if (folder.empty() || access(faults_path(folder).c_str(), R_OK) != 0) continue;
    try {
      log = merge_faults(std::move(log), load_faults(folder));
    } catch (const InputError& error) {
      problems.emplace_back(error.what());
    }
  }
  if (map != nullptr) {
    update_faults(log, *map, std::min<std::int64_t>(map->scanned_at, std::time(nullptr)));
  }
  return log;
}

namespace {

/// Between this host and the controller. The shortest time limit is a minute.
constexpr std::int64_t kClockSlack = 10;

/// False if the query asks only for what this user may not see.
bool keep_to_own_jobs(const SiteRecords& site, JobQuery& query) {
  if (!site.shows_only_own_jobs()) return true;
  return std::exchange(query.uid, geteuid()).value_or(geteuid()) == geteuid();
}

/// The log in `folder`, and then those of `unlogged`, which are by key, that it lacks.
JobLogTrouble read_log_and(const std::string& folder, std::map<std::uint64_t, JobRecord> unlogged,
                           const JobQuery& query, const JobVisitor& visit) {
  JobLogTrouble trouble;
  if (!folder.empty()) {
    trouble = read_job_log(folder, query, [&](const JobRecord& job) {
      unlogged.erase(job.key());
      visit(job);
    });
  }
  for (const auto& [key, job] : unlogged) visit(job);
  return trouble;
}

/// Of a job that is completing, Slurm lists only the nodes that have yet to finish.
void recall_nodes(JobRecord& record) try {
  const JobNote note = readable_note(record.verdict.c_str()).value_or(JobNote{});
  if (!note.placement || note.placement->hosts.empty()) return;
  std::vector<std::string> hosts = expand_hostlist(note.placement->hosts);
  std::ranges::copy(spare_nodes(note), std::back_inserter(hosts));
  std::ranges::sort(hosts, natural_less);
  record.hosts = compress_hostlist(hosts);
  record.nodes = hosts.size();
} catch (const InputError&) {
  // An admin may have edited the comment.
}

}  // namespace

std::optional<JobRecord> run_of(const SlurmJob& job) {
  JobRecord record{.id = job.id,
                   .alias = job.name == std::to_string(job.id) ? "" : job.name,
                   .uid = job.uid,
                   .partition = job.partition,
                   .state = job.state,
                   .eligible = job.fields.time("EligibleTime"),
                   .start = job.start,
                   .nodes = static_cast<std::uint32_t>(job.nodes.size()),
                   .hosts = job.hosts,
                   .verdict = std::string(verdict_in(job.system_comment))};
  if (job.state == "PENDING" || record.start == 0) return std::nullopt;
  if (!has_its_nodes(job.state)) record.end = std::max(record.start, job.end);
  if (job.state == "COMPLETING") {
    // A job that is being requeued has the times of its next run.
    if (record.end > std::time(nullptr) + kClockSlack) return std::nullopt;
    recall_nodes(record);
  }
  // A requeued job that is canceled in the queue keeps the nodes and the verdict of its last run.
  if (record.start == record.end && job.fields.get("Restarts") != "0") return std::nullopt;
  for (const SlurmJobNode& node : job.nodes) record.gpus += count_bits(node.gpus);
  return record;
}

std::optional<JobRecord> record_of(const SlurmJob& job) {
  std::optional<JobRecord> run = run_of(job);
  if (run && run->verdict.empty()) run.reset();
  return run;
}

void read_measured_runs(const SiteRecords& site, JobQuery query, const JobVisitor& visit) {
  if (site.state_dir.empty() || !keep_to_own_jobs(site, query)) return;
  // railyardd logs a run before it takes it off this list.
  std::map<std::uint64_t, JobRecord> running;
  const std::string folder = traffic_folder(site.state_dir);
  read_running_jobs(folder, query, [&](const JobRecord& run) { running[run.key()] = run; });
  read_log_and(folder, std::move(running), query, visit);
}

JobLogTrouble read_site_jobs(const SiteRecords& site, JobQuery query,
                             const std::vector<SlurmJob>& live, const JobVisitor& visit) {
  if (!keep_to_own_jobs(site, query)) return {};
  std::map<std::uint64_t, JobRecord> unlogged;
  for (const SlurmJob& job : live) {
    const std::optional<JobRecord> record = record_of(job);
    if (record && record->uid == query.uid.value_or(record->uid)) unlogged[record->key()] = *record;
  }
  return read_log_and(site.history, std::move(unlogged), query, visit);
}

}  // namespace railyard
