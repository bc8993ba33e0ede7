// `railyard explain JOBID`. All that it needs is in the job's SystemComment, so it works wherever
// scontrol does, with no map and no shared file system.
#include <fmt/core.h>

#include <ctime>
#include <memory>

#include "daemon/railyard/commands.h"
#include "topo/base/error.h"
#include "topo/json/json.h"
#include "topo/site/explanation.h"
#include "topo/slurm/client.h"

namespace railyard {
namespace {

struct ExplainOptions {
  std::string job;
  bool json = false;
};

/// The controller forgets a job minutes after its end, and slurmdbd has its SystemComment only if
/// somebody stored it there with sacctmgr.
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

ExplainedJob find_job_to_explain(const std::string& id) {
  if (const std::optional<SlurmJob> job = slurm_job(id)) {
    ExplainedJob found{.id = id,
                       .state = job->state,
                       .reason = job->state == "PENDING" ? job->fields.get("Reason") : "",
                       .hosts = job->fields.get("NodeList"),
                       .note = find_note(job->fields.get("SystemComment"))};
    const bool queued =
        found.reason == "Resources" || found.reason == "Priority" || found.reason == "None";
    const auto waiting = queued && !found.note ? waiting_jobs(slurm_jobs(), std::time(nullptr))
                                               : std::vector<WaitingJob>();
    if (!waiting.empty()) found.blockage = blockage_of(*job, waiting, slurm_nodes());
    return found;
  }
  if (std::optional<ExplainedJob> job = job_from_accounting(id)) return std::move(*job);
  throw InputError(fmt::format("Slurm knows no job {}; `squeue` lists the current ones", id));
}

ExitStatus explain(const ExplainOptions& options) {
  ExplainedJob job = find_job_to_explain(options.job);
  job.now = std::time(nullptr);
  fmt::print("{}", options.json ? to_json_text(explanation_json(job)) : explanation_text(job));
  return job.note ? ExitStatus::Fine : ExitStatus::Findings;
}

}  // namespace

void add_explain_command(Command& program) {
  Command command =
      program.subcommand("explain", "Show a job's placement, its cost, and what it avoided");
  const auto options = std::make_shared<ExplainOptions>();
  command.option("JOBID", options->job, "Such as 12, 12_3 or 12+1").required();
  command.flag("--json", options->json, "Print JSON");
  command.action([options] { return explain(*options); });
}

}  // namespace railyard
