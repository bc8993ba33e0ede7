// `railyard check`: the findings, each with the jobs that met it and what it cost them.
#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <list>

#include "daemon/common/map_option.h"
#include "daemon/railyard/commands.h"
#include "daemon/railyard/faults/findings.h"
#include "daemon/railyard/views/activity.h"
#include "topo/base/error.h"
#include "topo/history/gain.h"
#include "topo/model/map_queries.h"

namespace railyard {
namespace {

struct CheckOptions {
  MapOption map;
  FindingFilter filter;
  std::string job;
  std::optional<std::string> since;
  ViewStyle style;
  bool all = false;
  bool details = false;
  bool no_jobs = false;

  /// Silenced and cleared findings are wanted too.
  bool wants_closed() const { return all || !job.empty() || !filter.ids().empty(); }
};

/// A finding with the jobs that have met it.
struct CheckRow : ListedFinding {
  std::size_t job_count = 0;
  std::vector<std::string> running;
  /// The last to end come first.
  std::list<std::string> ended;
  bool met_by_named_job = false;
  /// Summed over its jobs.
  FaultMatcher::Price price;

  std::string lost_text() const {
    return price.lost_gpu_hours ? gpu_hours_text(*price.lost_gpu_hours) : "";
  }

  std::vector<std::string> jobs() const {
    std::vector<std::string> names = running;
    names.insert(names.end(), ended.begin(), ended.end());
    return names;
  }

  /// Such as "12,9,+40".
  std::string some_jobs(std::size_t most) const {
    std::vector<std::string> names = jobs();
    names.resize(std::min(names.size(), most));
    if (job_count > names.size()) names.push_back(fmt::format("+{}", job_count - names.size()));
    return fmt::to_string(fmt::join(names, ","));
  }
};

void add_jobs(std::vector<CheckRow>& rows, const SiteRecords& site, const std::string& named_job,
              std::int64_t now) {
  constexpr std::size_t kMostEndedJobs = 1000;
  JobQuery query{.since = INT64_MAX};
  std::vector<const FaultRecord*> faults;
  for (const CheckRow& row : rows) {
    faults.push_back(&row);
    if (row.exposure != Exposure::None) query.since = std::min(query.since, row.first_seen);
  }
  const bool none_can_hurt = query.since == INT64_MAX;
  if (none_can_hurt) return;
  const FaultMatcher matcher(std::move(faults));
  const auto add_job = [&](const JobRecord& job) {
    const std::vector<std::size_t> met = matcher.met_by(job);
    const std::vector<FaultMatcher::Price> prices = matcher.prices(job, met, now);
    for (std::size_t i = 0; i < met.size(); ++i) {
      CheckRow& row = rows[met[i]];
      row.price.gpu_hours += prices[i].gpu_hours;
      if (const std::optional<double> lost = prices[i].lost_gpu_hours) {
        row.price.lost_gpu_hours = row.price.lost_gpu_hours.value_or(0) + *lost;
      }
      ++row.job_count;
      job.end == 0 ? row.running.push_back(job.name()) : row.ended.push_front(job.name());
      if (row.ended.size() > kMostEndedJobs) row.ended.pop_back();
      row.met_by_named_job |= named_job == job.name() || named_job == std::to_string(job.id);
    }
  };
  const std::string problem = read_site_jobs(site, query, jobs_in_controller(), add_job).problem;
  if (!problem.empty()) print_warning("jobs that have ended are left out: " + problem);
}

std::string age_text(std::int64_t time) {
  if (time == 0) return "";
  const std::int64_t minutes = std::max<std::int64_t>(std::time(nullptr) - time, 0) / 60;
  if (minutes < 120) return fmt::format("{}m", minutes);
  return minutes < 48 * 60 ? fmt::format("{}h", minutes / 60) : fmt::format("{}d", minutes / 1440);
}

std::string silence_text(const Silence& silence) {
  return fmt::format("until {} by {}: {}", to_utc_text(silence.until), silence.remark.by,
                     silence.remark.reason);
}

std::string message_with_standing(const ListedFinding& fault) {
  const std::string& message = fault.finding.message;
  if (fault.silence) return fmt::format("(silenced {}) {}", silence_text(*fault.silence), message);
  if (fault.is_open()) return message;
  return fmt::format("(cleared at {}) {}", to_utc_text(fault.cleared_at), message);
}

void add_check_row(View& row, const CheckRow& fault) {
  constexpr std::size_t kWidestHosts = 16;
  row.cell("KIND", fault.finding.kind);
  if (!row.style().no_header) {
    const bool is_short = fault.hosts.size() <= kWidestHosts || fault.nodes.size() == 1;
    row.cell("SEVERITY", facts_of(fault.finding.kind).severity);
    row.cell("ID", fault.id);
    row.cell("AGE", age_text(fault.first_seen));
    row.cell("NODES", is_short ? fault.hosts : fmt::format("({})", fault.nodes.size()));
    row.cell("JOBS", fault.some_jobs(3));
    row.cell("LOST_GPU_H", fault.lost_text());
  }
  row.cell("FAULT AND REPAIR", Sentence{message_with_standing(fault)});
  add_fault(row, fault);
  row.field("nodes", fault.nodes);
  row.field("jobs", fault.jobs());
  row.field("running_jobs", fault.running);
  row.field("job_count", fault.job_count);
  row.field("gpu_hours", fault.price.gpu_hours);
  row.field("lost_gpu_hours", fault.price.lost_gpu_hours);
  row.sparse("cause", std::string(fault.cause()), "");
  if (!fault.silence) return;
  row.field("until", fault.silence->until);
  row.field("reason", fault.silence->remark.reason);
  row.field("by", fault.silence->remark.by);
}

void say_details(View& view, const RailMap& map, const CheckRow& fault) {
  const Finding& finding = fault.finding;
  view.say("{} {} ({})", fault.id, to_string(finding.kind),
           to_string(facts_of(finding.kind).severity));
  view.labeled("Fault", finding.message);
  for (const LostCable& cable : finding.cables)
    view.labeled("Cable", cable_text(map, finding, cable));
  for (const std::string& cause : fault.causes) view.labeled("Cause", cause);
  if (fault.first_seen != 0) view.labeled("First seen", to_utc_text(fault.first_seen));
  if (fault.cleared_at != 0) view.labeled("Cleared", to_utc_text(fault.cleared_at));
  if (fault.silence) view.labeled("Silenced", silence_text(*fault.silence));
  view.labeled("Nodes", fault.hosts);
  view.labeled("Jobs", fault.some_jobs(SIZE_MAX));
  view.labeled("Running", fmt::to_string(fmt::join(fault.running, ",")));
  if (fault.job_count == 0) return;
  view.labeled(
      "Cost",
      fmt::format("{} GPU-hours ran on it, and lost {}", gpu_hours_text(fault.price.gpu_hours),
                  fault.price.lost_gpu_hours ? fault.lost_text() + " to it, by a model"
                                             : "an unknown part to it"));
}

void add_causes(View& view, const std::vector<CheckRow>& rows) {
  const std::vector<CommonCause> causes = causes_of(rows);
  if (causes.empty()) return;
  view.list("causes", causes, [](View& row, const CommonCause& cause) {
    row.say("{}", cause.sentence());
    row.field("message", cause.sentence());
    row.field("switch", cause.switch_name);
    row.field("switches", cause.switches);
  });
  view.say("");
}

/// In JSON, "findings" has only the open ones.
void add_json_lists(View& view, std::vector<CheckRow> rows) {
  std::map<std::string_view, std::vector<CheckRow>> lists{{"findings", {}}};
  for (CheckRow& row : rows) {
    const char* closed = row.silence ? "silenced" : "cleared";
    lists[row.is_open() ? "findings" : closed].push_back(std::move(row));
  }
  for (const auto& [member, list] : lists) view.list(member.data(), list, add_check_row);
}

void add_text(View& view, const CheckOptions& options, const RailMap& map,
              std::vector<CheckRow> rows) {
  const auto is_silenced = [](const CheckRow& row) { return row.silence.has_value(); };
  const std::size_t hidden = options.wants_closed() ? 0 : std::erase_if(rows, is_silenced);
  if (rows.empty()) {
    view.say("{}", options.filter.is_given() || !options.job.empty() ? "No finding matches."
                                                                     : "No findings.");
  } else if (options.details && !options.style.no_header) {
    for (const CheckRow& row : rows) {
      if (&row != rows.data()) view.say("");
      say_details(view, map, row);
    }
  } else {
    view.table(rows, add_check_row);
  }
  if (hidden > 0)
    view.say("{} left out; see 'railyard check --all'", count_of(hidden, "silenced finding"));
}

ExitStatus check_map(const CheckOptions& options) {
  const std::int64_t now = std::time(nullptr);
  const MarkedMap site = options.map.load_marked();
  const FaultLog log = faults_or_warning(site.records, &site.map);
  std::vector<ListedFinding> findings = list_findings(site.map, log, site.marks, now);
  if (options.wants_closed() || options.since) {
    const std::int64_t since = options.since ? parse_moment("--since", *options.since, now) : 0;
    std::ranges::move(cleared_findings(site.map, log, since), std::back_inserter(findings));
  }
  options.filter.apply(findings);
  std::vector<CheckRow> rows;
  rows.reserve(findings.size());
  for (ListedFinding& finding : findings) rows.push_back({std::move(finding)});
  const bool has_history = !site.records.history.empty();
  if (!options.job.empty()) {
    if (!has_history) throw InputError("--job needs the site's own map and its slurm.conf");
    add_jobs(rows, site.records, options.job, now);
    std::erase_if(rows, [](const CheckRow& row) { return !row.met_by_named_job; });
  } else if (has_history && !options.no_jobs && !options.style.rows_only()) {
    add_jobs(rows, site.records, "", now);
  }
  const bool any_open = std::ranges::any_of(rows, &ListedFinding::is_open);
  ViewStyle style = options.style;
  style.width = style.no_header ? 0 : terminal_width();
  View view(style);
  add_causes(view, rows);
  options.style.json ? add_json_lists(view, std::move(rows))
                     : add_text(view, options, site.map, std::move(rows));
  view.print();
  return any_open ? ExitStatus::Findings : ExitStatus::Fine;
}

}  // namespace

void add_check_command(Command& program) {
  Command command =
      program.subcommand("check", "List what to repair, worst first; exit 1 if there is anything");
  CheckOptions& options = command.runs(check_map);
  options.map.add_to(command);
  options.filter.add_to(command);
  command.option("-j,--job JOBID", options.job, "Only findings that this job met");
  command.flag("-a,--all", options.all, "Also list silenced and cleared findings");
  command.option("--since TIME", options.since, "Also list findings that have cleared since then");
  command.flag("-l,--long", options.details, "Give all the nodes, jobs and cables of each");
  command.flag("--no-jobs", options.no_jobs, "Do not ask Slurm or read the history");
  command.flag("--json", options.style.json, "Print JSON");
  command.flag("--noheader", options.style.no_header, "Print only each finding's kind and message");
}

}  // namespace railyard
