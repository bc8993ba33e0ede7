// `railyard explain JOBID`. A job's verdict is in its SystemComment, so for a job that the
// controller knows this works wherever scontrol does. Older jobs and the faults need the site's
// records.
#include <fmt/core.h>

#include <algorithm>
#include <ctime>
#include <memory>

#include "daemon/common/map_option.h"
#include "daemon/railyard/commands.h"
#include "daemon/railyard/history/options.h"
#include "daemon/railyard/jobs/explanation.h"
#include "topo/base/error.h"
#include "topo/json/json.h"
#include "topo/slurm/client.h"

namespace railyard {
namespace {

struct ExplainOptions {
  std::string job;
  bool json = false;
};

SiteRecords records_if_any() try { return MapOption().records(); } catch (const InputError& error) {
  fmt::print(stderr, "railyard: the history is left out: {}\n", error.what());
  return {};
}

/// Its last run. `problem` gets why the history could not be read.
std::optional<ExplainedJob> job_from_history(const std::string& id, const SiteRecords& site,
                                             std::string& problem) {
  std::optional<JobRecord> last;
  problem = read_site_jobs(site, {.job = id}, {}, [&last](const JobRecord& job) {
              if (!last || job.start >= last->start) last = job;
            }).problem;
  if (!last) return std::nullopt;
  return ExplainedJob{.id = id,
                      .forgotten = true,
                      .state = last->state,
                      .hosts = last->hosts,
                      .note = find_note(last->verdict),
                      .run = last};
}

std::optional<FaultLog> faults_met(const JobRecord& run, const SiteRecords& site) {
  std::optional<RailMap> map;
  try {
    if (!site.state_dir.empty()) map = MapOption().load_marked().map;
  } catch (const InputError&) {
    if (!stamp_of(faults_path(site.history)).exists()) return std::nullopt;
  }
  const FaultLog log = faults_or_warning(site, map ? &*map : nullptr);
  std::vector<const FaultRecord*> faults;
  for (const FaultRecord& fault : log) {
    if (fault.cleared_at == 0 || fault.cleared_at > run.start) faults.push_back(&fault);
  }
  FaultLog met;
  for (const std::size_t i : FaultMatcher(faults).met_by(run)) met.push_back(*faults[i]);
  std::ranges::stable_sort(met, {}, &FaultRecord::first_seen);
  return met;
}

/// slurmdbd has a job's SystemComment only if somebody stored it there with sacctmgr.
std::optional<ExplainedJob> job_from_accounting(const std::string& id) try {
  const std::string row =
      slurm_accounting({"--jobs=" + id, "--format=State,NodeList,SystemComment"});
  const std::size_t first = row.find('|');
  const std::size_t second = first == std::string::npos ? first : row.find('|', first + 1);
  if (second == std::string::npos) return std::nullopt;
  return ExplainedJob{.id = id,
                      .forgotten = true,
                      .state = row.substr(0, first),
                      .hosts = row.substr(first + 1, second - first - 1),
                      .note = find_note(std::string_view(row).substr(second + 1))};
} catch (const std::runtime_error&) {
  return std::nullopt;  // Many sites keep no accounts.
}

ExplainedJob find_job_to_explain(const std::string& id, const SiteRecords& site) {
  std::string problem;
  if (!slurm_is_up()) {
    if (auto job = job_from_history(id, site, problem)) return std::move(*job);
  }
  if (const std::optional<SlurmJob> job = slurm_job(id)) {
    ExplainedJob found{.id = id,
                       .state = job->state,
                       .reason = job->state == "PENDING" ? job->fields.get("Reason") : "",
                       .hosts = job->fields.get("NodeList"),
                       .note = find_note(job->fields.get("SystemComment")),
                       .run = record_of(*job)};
    if (auto own = as_waiting_job(*job, std::time(nullptr))) found.note = std::move(own->note);
    const bool parked = found.reason.starts_with("JobHeld") || found.reason == "BeginTime";
    const auto waiting = job->state == "PENDING" && !found.note && !parked
                             ? waiting_jobs(slurm_jobs(), std::time(nullptr))
                             : std::vector<WaitingJob>();
    if (!waiting.empty()) found.blockage = blockage_of(*job, waiting, slurm_nodes());
    return found;
  }
  if (auto job = job_from_history(id, site, problem)) return std::move(*job);
  if (std::optional<ExplainedJob> job = job_from_accounting(id)) return std::move(*job);
  if (problem.empty() && !stamp_of(site.history).exists())
    problem = "it is on the controller's host";
  std::string history =
      site.shows_only_own_jobs() ? "the history of your own jobs lacks it" : "the history lacks it";
  if (!problem.empty()) history = "the history cannot be read here: " + problem;
  throw InputError(
      fmt::format("Slurm knows no job {}, and {}; `squeue` lists the current ones", id, history));
}

ExitStatus explain(const ExplainOptions& options) {
  const SiteRecords site = records_if_any();
  ExplainedJob job = find_job_to_explain(options.job, site);
  if (job.run && !site.state_dir.empty()) job.faults = faults_met(*job.run, site);
  job.now = std::time(nullptr);
  fmt::print("{}", options.json ? to_json_text(explanation_json(job)) : explanation_text(job));
  return job.note ? ExitStatus::Fine : ExitStatus::Findings;
}

}  // namespace

void add_explain_command(Command& program) {
  Command command =
      program.subcommand("explain", "Show a job's placement, its cost, and the faults that it met");
  const auto options = std::make_shared<ExplainOptions>();
  command.option("JOBID", options->job, "Such as 12, 12_3 or 12+1").required();
  command.flag("--json", options->json, "Print JSON");
  command.action([options] { return explain(*options); });
}

}  // namespace railyard
