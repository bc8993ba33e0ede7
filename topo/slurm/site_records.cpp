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
#include "topo/history/users.h"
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
    const std::string saved = conf.value("StateSaveLocation");
    site.state_save_location = saved.empty() ? "/var/spool" : saved;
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
  const SlurmFields& fields = job.fields;
  const std::string user = fields.get("UserId");
  const std::vector<std::string_view> user_parts = split(user, "()");
  JobRecord record{
      .id = job.id,
      .uid = user_parts.empty() ? 0 : parse_number<std::uint32_t>(user_parts.back()).value_or(0),
      .partition = fields.get("Partition"),
      .state = job.state,
      .eligible = fields.time("EligibleTime"),
      .start = fields.time("StartTime"),
      .nodes = static_cast<std::uint32_t>(job.nodes.size()),
      .hosts = fields.get("NodeList"),
      .verdict = std::string(verdict_in(fields.get("SystemComment")))};
  if (job.state == "PENDING" || record.start == 0) return std::nullopt;
  if (!has_its_nodes(job.state)) record.end = std::max(record.start, fields.time("EndTime"));
  if (job.state == "COMPLETING") {
    // A job that is being requeued has the times of its next run.
    if (record.end > std::time(nullptr) + kClockSlack) return std::nullopt;
    recall_nodes(record);
  }
  // A requeued job that is canceled in the queue keeps the nodes and the verdict of its last run.
  if (record.start == record.end && fields.get("Restarts") != "0") return std::nullopt;
  for (const SlurmJobNode& node : job.nodes) record.gpus += count_bits(node.gpus);
  if (const std::string array = fields.get("ArrayJobId"); !array.empty()) {
    record.alias = array + "_" + fields.get("ArrayTaskId");
  } else if (const std::string leader = fields.get("HetJobId"); !leader.empty()) {
    record.alias = leader + "+" + fields.get("HetJobOffset");
  }
  return record;
}

std::optional<JobRecord> record_of(const SlurmJob& job) {
  std::optional<JobRecord> run = run_of(job);
  if (run && run->verdict.empty()) run.reset();
  return run;
}

namespace {

/// False if the query asks only for what this user may not see.
bool keep_to_own_jobs(const SiteRecords& site, JobQuery& query) {
  if (!site.shows_only_own_jobs()) return true;
  return std::exchange(query.uid, geteuid()).value_or(geteuid()) == geteuid();
}

}  // namespace

void read_measured_runs(const SiteRecords& site, JobQuery query, const JobVisitor& visit) {
  if (site.state_dir.empty() || !keep_to_own_jobs(site, query)) return;
  // railyardd logs a run before it takes it off this list.
  std::map<std::uint64_t, JobRecord> running;
  const std::string folder = traffic_folder(site.state_dir);
  read_running_jobs(folder, query, [&](const JobRecord& run) { running[run.key()] = run; });
  read_job_log(folder, query, [&](const JobRecord& run) {
    running.erase(run.key());
    visit(run);
  });
  for (const auto& [key, run] : running) visit(run);
}

JobLogTrouble read_site_jobs(const SiteRecords& site, JobQuery query,
                             const std::vector<SlurmJob>& live, const JobVisitor& visit) {
  if (!keep_to_own_jobs(site, query)) return {};
  std::map<std::uint64_t, JobRecord> unlogged;
  for (const SlurmJob& job : live) {
    const std::optional<JobRecord> record = record_of(job);
    if (record && record->uid == query.uid.value_or(record->uid)) unlogged[record->key()] = *record;
  }
  JobLogTrouble trouble;
  if (!site.history.empty()) {
    trouble = read_job_log(site.history, query, [&](const JobRecord& job) {
      unlogged.erase(job.key());
      visit(job);
    });
  }
  for (const auto& [key, job] : unlogged) visit(job);
  return trouble;
}

}  // namespace railyard
