#include <fmt/core.h>

#include <algorithm>
#include <ctime>
#include <memory>

#include "daemon/common/job_report.h"
#include "daemon/railyard/commands.h"
#include "daemon/railyard/history/options.h"
#include "daemon/railyard/pages/page.h"
#include "report_text.h"
#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/history/users.h"
#include "topo/json/json.h"

namespace railyard {
namespace {

/// One web page with plots, which needs no other file and no network.
std::string report_page(const Summary& summary) {
  std::string data;
  // In JSON a '<' stands only inside a string, where this keeps it from ending the script element.
  for (const char c : to_json_text(report_json(summary)))
    data += c == '<' ? "\\u003c" : std::string(1, c);
  return with_page_data(kReportText, data);
}

struct ReportOptions {
  std::optional<std::string> since;
  std::optional<std::string> until;
  std::string partitions;
  std::optional<std::string> user;
  std::optional<std::string> history;
  std::string format = "table";
  std::string output = "-";
  bool json = false;
};

Summary period_of(const ReportOptions& options, std::int64_t now) {
  Summary summary{.since = options.since ? parse_moment("--since", *options.since, now) : 0,
                  .until = options.until ? parse_moment("--until", *options.until, now) : kNoEnd};
  if (summary.until <= summary.since) throw InputError("--until must be later than --since");
  return summary;
}

SiteRecords site_to_report(const ReportOptions& options) {
  if (options.history) {
    if (stamp_of(*options.history + "/jobs").error != ENOENT) return {.history = *options.history};
    throw InputError(*options.history + " is not a history: it has no folder 'jobs'");
  }
  SiteRecords site = site_records(load_config(config_path_beside(default_slurm_conf())));
  if (site.history.empty()) {
    throw InputError(fmt::format(
        "cannot read {}, which says where the history is; set SLURM_CONF, or give --history DIR",
        default_slurm_conf()));
  }
  return site;
}

ExitStatus run_report(const ReportOptions& options) {
  if (options.json && options.format != "table" && options.format != "json") {
    throw InputError("--json does not go with --format " + options.format);
  }
  const std::int64_t now = std::time(nullptr);
  Summary summary = period_of(options, now);
  const SiteRecords site = site_to_report(options);
  const JobQuery query{.since = summary.since,
                       .uid = options.user ? user_id(*options.user) : std::nullopt};
  if (options.user && !query.uid) throw InputError("--user: no user " + printable(*options.user));
  const std::vector<std::string_view> partitions = split(options.partitions, ",");
  const JobLogTrouble trouble = read_site_jobs(
      site, query, options.history ? std::vector<SlurmJob>() : jobs_in_controller(),
      [&](const JobRecord& job) {
        if (partitions.empty() || std::ranges::count(partitions, job.partition) > 0) {
          summary.add(job, now);
        }
      });
  if (!trouble.problem.empty()) {
    throw InputError(
        fmt::format("cannot read the history: {}; run this as root or SlurmUser", trouble.problem));
  }
  summary.unreadable += trouble.bad_lines;
  if (site.shows_only_own_jobs()) {
    fmt::print(stderr, "railyard: under Slurm's PrivateData, this covers only your own jobs\n");
  } else if (!stamp_of(site.history + "/jobs").exists()) {
    fmt::print(stderr, "railyard: {} has no jobs here; the controller adds each as it ends\n",
               site.history);
  }
  const std::string format = options.json ? "json" : options.format;
  const auto render = format == "html"         ? report_page
                      : format == "prometheus" ? report_metrics
                                               : report_table;
  write_file_atomically(options.output,
                        format == "json" ? to_json_text(report_json(summary)) : render(summary));
  return ExitStatus::Fine;
}

}  // namespace

void add_report_command(Command& program) {
  const auto options = std::make_shared<ReportOptions>();
  Command command =
      program.subcommand("report", "Sum up how jobs were placed, and what that cost them");
  command.option("-S,--since", options->since, "Such as 2026-03-01, yesterday or 7d (default: all)")
      .value_name("TIME");
  command.option("-E,--until", options->until, "The end of the period (default: now)")
      .value_name("TIME");
  command.option("-p,--partition", options->partitions, "Only the jobs of these partitions")
      .value_name("LIST");
  command.option("-u,--user", options->user, "Only this user's jobs").value_name("USER");
  command.option("--history", options->history, "Read this copy of a history, and do not ask Slurm")
      .value_name("DIR");
  command.option("--format", options->format, "The form to write (table)")
      .one_of({"table", "json", "html", "prometheus"});
  command.flag("--json", options->json, "Print JSON");
  command.option("-o,--output", options->output, "Replace this file atomically instead of printing")
      .value_name("FILE");
  command.action([options] { return run_report(*options); });
}

}  // namespace railyard
