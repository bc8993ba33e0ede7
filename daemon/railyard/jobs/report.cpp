// `railyard report`: the period and the jobs that it sums up.
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>

#include "daemon/common/job_report.h"
#include "daemon/railyard/commands.h"
#include "daemon/railyard/pages/page.h"
#include "daemon/railyard/views/activity.h"
#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/process.h"
#include "topo/base/strings.h"
#include "topo/base/table.h"
#include "topo/config/config.h"

namespace railyard {
namespace {

struct ReportOptions {
  std::optional<std::int64_t> since;
  std::optional<std::int64_t> until;
  std::string partitions;
  std::optional<std::string> user;
  std::optional<std::string> history;
  std::string format = "table";
  std::string output = "-";
  bool json = false;
};

SiteRecords site_to_report(const ReportOptions& options) {
  if (options.history) {
    if (stamp_of(*options.history + "/jobs").error != ENOENT) return {.history = *options.history};
    throw InputError(*options.history + " is not a history: it has no folder 'jobs'");
  }
  SiteRecords site = site_records(load_site_config());
  if (site.history.empty()) {
    throw InputError(fmt::format(
        "cannot read {}, which says where the history is; set SLURM_CONF, or give --history DIR",
        default_slurm_conf()));
  }
  return site;
}

/// Such as "user ann, partition gpu".
std::string filter_text(const ReportOptions& options, const SiteRecords& site) {
  std::vector<std::string> parts;
  if (options.user || site.shows_only_own_jobs()) {
    parts.push_back("user " + options.user.value_or(user_name(geteuid())));
  }
  if (!options.partitions.empty()) parts.push_back("partition " + options.partitions);
  if (options.since) parts.push_back("since " + to_utc_text(*options.since));
  if (options.until) parts.push_back("until " + to_utc_text(*options.until));
  return printable(fmt::to_string(fmt::join(parts, ", ")));
}

std::string report_as(const ReportOptions& options, const Summary& summary) {
  const std::string format = options.json ? "json" : options.format;
  if (format == "json") return report_json(summary);
  if (format == "html") return report_page(report_json(summary));
  if (format == "prometheus") return report_metrics(summary);
  return report_table(summary, options.output == "-" ? terminal_width() : 0);
}

ExitStatus run_report(const ReportOptions& options) {
  if (options.json && options.format != "table" && options.format != "json") {
    throw InputError("--json does not go with --format " + options.format);
  }
  const std::int64_t now = std::time(nullptr);
  Summary summary{.since = options.since.value_or(0), .until = options.until.value_or(kNoEnd)};
  if (summary.until <= summary.since) throw InputError("--until must be later than --since");
  const SiteRecords site = site_to_report(options);
  const JobQuery query{.since = summary.since,
                       .uid = options.user ? user_id(*options.user) : std::nullopt};
  if (options.user && !query.uid) throw InputError("--user: no user " + printable(*options.user));
  const std::vector<std::string_view> partitions = split(options.partitions, ",");
  const std::vector<SlurmJob> live =
      options.history ? std::vector<SlurmJob>() : jobs_in_controller();
  const auto is_chosen = [&](const JobRecord& job) {
    return partitions.empty() || std::ranges::count(partitions, job.partition) > 0;
  };
  const auto sum_up = [&](const JobQuery& jobs, Summary& sums) {
    return read_site_jobs(site, jobs, live, [&](const JobRecord& job) {
      if (is_chosen(job)) sums.add(job, now);
    });
  };
  const JobLogTrouble trouble = sum_up(query, summary);
  if (!trouble.problem.empty()) {
    throw InputError(
        fmt::format("cannot read the history: {}; run this as root or SlurmUser", trouble.problem));
  }
  read_measured_runs(site, query, [&](const JobRecord& run) {
    if (is_chosen(run)) summary.add_measured(run);
  });
  summary.unreadable += trouble.bad_lines;
  summary.filter = filter_text(options, site);
  summary.baseline = summary.all.gain;
  if (options.since || options.until) {
    Summary ever;
    sum_up({.uid = query.uid, .only_shadow = true}, ever);
    summary.baseline = ever.all.gain;
  }
  if (site.shows_only_own_jobs()) {
    print_warning("under Slurm's PrivateData, this covers only your own jobs");
  } else if (!stamp_of(site.history + "/jobs").exists()) {
    print_warning(site.history + " has no jobs here; the controller adds each as it ends");
  }
  write_file_atomically(options.output, report_as(options, summary));
  return ExitStatus::Fine;
}

}  // namespace

void add_report_command(Command& program) {
  Command command =
      program.subcommand("report", "Sum up how jobs were placed, and what that cost them");
  ReportOptions& options = command.runs(run_report);
  command.parsed("-S,--since TIME", options.since, parse_moment,
                 "Such as 2026-03-01, yesterday or 7d (default: all)");
  command.parsed("-E,--until TIME", options.until, parse_moment,
                 "The end of the period (default: now)");
  command.option("-p,--partition LIST", options.partitions, "Only the jobs of these partitions");
  command.option("-u,--user USER", options.user, "Only this user's jobs");
  command.option("--history DIR", options.history,
                 "Read this copy of a history, and do not ask Slurm");
  command.option("--format", options.format, "The form to write (table)")
      .one_of({"table", "json", "html", "prometheus"});
  command.flag("--json", options.json, "Print JSON");
  command.option("-o,--output FILE", options.output,
                 "Replace this file atomically instead of printing");
}

}  // namespace railyard
