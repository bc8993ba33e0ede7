#include <fmt/core.h>

#include <ctime>
#include <memory>

#include "daemon/railyard/commands.h"
#include "daemon/railyard/jobs/waiting_jobs.h"
#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/base/table.h"
#include "topo/json/json.h"
#include "topo/place/request.h"

namespace railyard {
namespace {

struct WaitingOptions {
  bool json = false;
  bool no_header = false;
};

std::string waiting_table(std::span<const WaitingJob> waiting, TableStyle style) {
  if (waiting.empty()) return style.header ? "No job is waiting for a better placement.\n" : "";
  const auto when = [](std::optional<std::int64_t> time) { return time ? to_utc_text(*time) : ""; };
  std::vector<std::vector<TableCell>> rows;
  for (const WaitingJob& each : waiting) {
    rows.push_back({{std::to_string(each.job.id)},
                    {each.job.user},
                    {each.job.fields.get("Partition")},
                    {each.awaited},
                    {when(each.note.expected)},
                    {each.note.kept},
                    {std::to_string(each.kept_gpus())},
                    {when(each.note.deadline)}});
  }
  return render_table(
      {"JOB", "USER", "PARTITION", "WAITS_FOR", "EXPECTED", "HOLDS", "IDLE_GPUS", "DEADLINE"},
      std::move(rows), style);
}

Json::Value waiting_json(std::span<const WaitingJob> waiting) {
  const auto when = [](std::optional<std::int64_t> time) {
    return time ? Json::Value(*time) : Json::Value();
  };
  Json::Value root;
  Json::Value& jobs = root["jobs"] = Json::arrayValue;
  for (const WaitingJob& each : waiting) {
    Json::Value& entry = jobs.append(Json::objectValue);
    entry["job"] = each.job.id;
    entry["user"] = each.job.user;
    entry["partition"] = each.job.fields.get("Partition");
    entry["waits_for"] = json_list(expand_hostlist(each.awaited));
    entry["holds"] = json_list(expand_hostlist(each.note.kept));
    entry["idle_gpus"] = each.kept_gpus();
    entry["since"] = when(each.note.since);
    entry["expected"] = when(each.note.expected);
    entry["deadline"] = when(each.note.deadline);
  }
  return root;
}

ExitStatus list_waiting(const WaitingOptions& options) {
  const std::vector<WaitingJob> waiting = waiting_jobs(slurm_jobs(), std::time(nullptr));
  fmt::print("{}", options.json ? to_json_text(waiting_json(waiting))
                                : waiting_table(waiting, {.header = !options.no_header}));
  return ExitStatus::Fine;
}

ExitStatus stop_waiting(const std::string& id) {
  const std::optional<SlurmJob> job = slurm_job(id);
  if (!job) throw InputError(fmt::format("Slurm knows no job {}; `squeue` lists them", id));
  if (job->state != "PENDING") {
    fmt::print("Job {} is {}, so it is not waiting.\n", id, printable(job->state));
    return ExitStatus::Findings;
  }
  const std::optional<WaitingJob> waiting = as_waiting_job(*job, std::time(nullptr));
  const std::string own = job->fields.get("Switches");
  if (!waiting && !own.empty() && !own.starts_with(fmt::format("{}@", kAnySwitches))) {
    fmt::print("This cannot start job {}: it has its own --switches, and pends with reason {}.\n",
               id, printable(job->fields.get("Reason")));
    return ExitStatus::Findings;
  }
  slurm_update({"JobId=" + id, fmt::format("Switches={}", kAnySwitches)});
  if (waiting && waiting->note.why == "segment") {
    fmt::print(
        "This cannot start job {}: it waits for NVLink domains that hold its segments whole. "
        "Submit "
        "it again without segments.\n",
        id);
  } else if (!waiting || waiting->note.why == "lost") {
    fmt::print(
        "This cannot start job {}: it is not waiting for a better placement, but pends with reason "
        "{}. When its turn comes, it takes the first placement that is free.\n",
        id, printable(job->fields.get("Reason")));
  } else {
    fmt::print("Job {} now takes the first placement that is free.\n", id);
    return ExitStatus::Fine;
  }
  return ExitStatus::Findings;
}

}  // namespace

void add_waiting_commands(Command& program) {
  const auto options = std::make_shared<WaitingOptions>();
  Command list = program.subcommand("waiting", "List the waiting jobs and the GPUs that they keep");
  list.flag("--json", options->json, "Print JSON");
  list.flag("-h,--noheader", options->no_header, "Print only the table's rows");
  list.action([options] { return list_waiting(*options); });

  const auto id = std::make_shared<std::string>();
  Command start = program.subcommand("start", "Let a waiting job start on what is free now");
  start.option("JOBID", *id, "Such as 12 or 12_3").required();
  start.action([id] { return stop_waiting(*id); });
}

}  // namespace railyard
