// The list of findings, and `railyard check`, which gives each with the jobs that met it and what
// it cost them.
#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <list>
#include <map>
#include <set>
#include <tuple>

#include "daemon/railyard/commands.h"
#include "daemon/railyard/faults/findings.h"
#include "daemon/railyard/views/activity.h"
#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/config/config.h"
#include "topo/history/gain.h"
#include "topo/model/map_queries.h"
#include "topo/store/printed_json.h"

namespace railyard {
namespace {

/// Two switches may well lose a cable to the same one by chance.
constexpr std::size_t kLeastForACause = 3;

std::set<std::string> far_ends(const Finding& finding) {
  std::set<std::string> peers;
  for (const LostCable& cable : finding.cables) {
    if (!cable.peer.empty()) peers.insert(cable.peer);
  }
  return peers;
}

void name_causes(std::vector<ListedFinding>& findings) {
  std::map<std::string, std::size_t> explained;
  for (const ListedFinding& each : findings) {
    for (const std::string& peer : far_ends(each.finding)) ++explained[peer];
  }
  std::map<std::string_view, double> harm;
  for (ListedFinding& each : findings) {
    for (const std::string& peer : far_ends(each.finding)) {
      if (explained[peer] >= kLeastForACause) each.causes.push_back(peer);
    }
    std::ranges::stable_sort(each.causes, std::greater(),
                             [&](const std::string& peer) { return explained[peer]; });
    harm[each.cause()] += each.harm;
  }
  for (ListedFinding& each : findings)
    each.shared_harm = each.causes.empty() ? each.harm : harm[each.cause()];
}

/// An Ethernet port without a cable shows no name, so it gets the name that this port has on
/// another switch of its tier.
std::string lost_port_word(const RailMap& map, const std::string& name, std::uint16_t port) {
  const auto own = std::ranges::find(map.switches, name, &Switch::name);
  if (own == map.switches.end()) return std::to_string(port);
  const auto names_it = [&](const Switch& device) {
    return device.tier == own->tier &&
           std::ranges::binary_search(device.port_names, port, {}, &PortName::number);
  };
  const auto lender = names_it(*own) ? own : std::ranges::find_if(map.switches, names_it);
  return port_word((lender == map.switches.end() ? own : lender)->port_names, port);
}

/// Those of `log` that have cleared at `since` or later, the last first.
std::vector<ListedFinding> cleared_findings(const RailMap& map, const FaultLog& log,
                                            std::int64_t since) {
  const ReachFinder finder(map);
  std::vector<ListedFinding> findings;
  for (const FaultRecord& fault : log) {
    if (fault.cleared_at == 0 || fault.cleared_at < since) continue;
    ListedFinding& each = findings.emplace_back(ListedFinding{fault});
    each.switches = finder.switches_of(fault.finding);
    try {
      each.nodes = expand_hostlist(fault.hosts);
    } catch (const InputError&) {
      each.nodes = {fault.hosts};
    }
  }
  std::ranges::stable_sort(findings, std::greater(), &ListedFinding::cleared_at);
  return findings;
}

// The command.

struct CheckOptions {
  MapOption map;
  FindingFilter filter;
  std::string job;
  std::optional<std::int64_t> since;
  ViewStyle style;
  bool all = false;
  bool details = false;
  bool no_jobs = false;

  /// Silenced and cleared findings are wanted too.
  bool wants_closed() const { return all || !job.empty() || !filter.ids.empty(); }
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
    const double age = std::max(0.0, std::difftime(std::time(nullptr), fault.first_seen));
    row.cell("AGE", only_if(fault.first_seen != 0, Figure::span(age)));
    row.cell("NODES", is_short ? fault.hosts : fmt::format("({})", fault.nodes.size()));
    row.cell("JOBS", first_jobs(fault.jobs(), 3, fault.job_count));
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
  view.labeled("Jobs", first_jobs(fault.jobs(), SIZE_MAX, fault.job_count));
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
    std::ranges::move(cleared_findings(site.map, log, options.since.value_or(0)),
                      std::back_inserter(findings));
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
  command.parsed("--since TIME", options.since, parse_moment,
                 "Also list findings that have cleared since then");
  command.flag("-l,--long", options.details, "Give all the nodes, jobs and cables of each");
  command.flag("--no-jobs", options.no_jobs, "Do not ask Slurm or read the history");
  command.flag("--json", options.style.json, "Print JSON");
  command.flag("--noheader", options.style.no_header, "Print only each finding's kind and message");
}

std::vector<ListedFinding> list_findings(const RailMap& map, const FaultLog& log,
                                         const Marks& marks, std::int64_t now) {
  if (map.findings.empty()) return {};
  std::map<std::string_view, std::int64_t> first_seen;
  for (const FaultRecord& fault : log) {
    if (fault.cleared_at == 0) first_seen.emplace(fault.id, fault.first_seen);
  }
  const ReachFinder finder(map);
  std::vector<ListedFinding> findings;
  for (const Finding& finding : map.findings) {
    const FindingReach reach = finder.reach_of(finding);
    ListedFinding each{record_of(map, finding, reach, map.scanned_at), names_of(map, reach.nodes),
                       reach.nodes, finder.switches_of(finding)};
    if (each.nodes.empty() && !finding.node.empty()) each.nodes = {finding.node};
    if (first_seen.contains(each.id)) each.first_seen = first_seen[each.id];
    if (const Silence* silence = marks.silence_of(each.id, now)) each.silence = *silence;
    each.harm = reach.harm;
    findings.push_back(std::move(each));
  }
  name_causes(findings);
  std::ranges::stable_sort(findings, std::greater(), [](const ListedFinding& each) {
    return std::tuple(facts_of(each.finding.kind).severity, each.shared_harm, each.cause(),
                      each.harm);
  });
  return findings;
}

FaultLog faults_or_warning(const SiteRecords& site, const RailMap* map) {
  std::vector<std::string> problems;
  FaultLog log = known_faults(site, map, problems);
  for (const std::string& problem : problems) print_warning(problem);
  return log;
}

void FindingFilter::add_to(Command& command) {
  const auto add_id = [this](const std::string& id) {
    ids.insert(to_lower(id));
    if (is_finding_id(to_lower(id))) return;
    throw InputError(fmt::format(
        "'{}' is not the ID of a finding, which 'railyard check' shows; a map goes after --map",
        printable(id)));
  };
  const auto severity_named = [](const std::string& word) {
    return static_cast<FindingSeverity>(
        match_word(word, {kSeverityWords.begin(), kSeverityWords.end()}));
  };
  const auto add_kinds = [this](const std::string& list) {
    for (const std::string_view word : split(list, ", ")) {
      const FindingKind kind = finding_kind_named(to_lower(word));
      kinds.insert(kind);
      if (to_string(kind) == to_lower(word)) continue;
      throw InputError(
          fmt::format("there is no kind '{}'; give such as missing_rail", printable(word)));
    }
  };
  const auto add_nodes = [this](const std::string& list) {
    for (const std::string& node : expand_hostlist(list)) nodes.insert(short_host_name(node));
    if (nodes.empty()) throw InputError("the host list is empty");
  };
  command.repeated("ID", add_id, "Only the findings with these ids");
  command
      .parsed("--severity", severity, severity_named, "Only findings that are at least so severe")
      .one_of({kSeverityWords.begin(), kSeverityWords.end()});
  command.repeated("--kind LIST", add_kinds, "Only findings of these kinds");
  command.option("-n,--nodes HOSTLIST", add_nodes, "Only findings that affect one of these nodes");
  command.option("--switch NAME", switch_name, "Only findings at this switch, or that name it");
}

void FindingFilter::apply(std::vector<ListedFinding>& findings) const {
  const auto is_node = [&](const std::string& name) {
    return nodes.contains(short_host_name(name));
  };
  const auto is_switch = [&](const std::string& name) {
    return to_lower(name) == to_lower(switch_name);
  };
  const auto passes = [&](const ListedFinding& each) {
    const Finding& finding = each.finding;
    return (ids.empty() || ids.contains(each.id)) && facts_of(finding.kind).severity >= severity &&
           (kinds.empty() || kinds.contains(finding.kind)) &&
           (nodes.empty() || std::ranges::any_of(each.nodes, is_node)) &&
           (switch_name.empty() || std::ranges::any_of(each.switches, is_switch));
  };
  std::erase_if(findings, std::not_fn(passes));
  // Whoever asks about one cause should not be sent to another.
  for (ListedFinding& each : findings) {
    if (std::ranges::any_of(each.causes, is_switch))
      std::erase_if(each.causes, std::not_fn(is_switch));
  }
}

std::string CommonCause::sentence() const {
  return fmt::format(
      "{} is the likely cause of {}: each lacks a cable to it. Check that switch and its ports "
      "before the cables.",
      switch_name, count_of(switches.size(), "finding"));
}

std::string cable_text(const RailMap& map, const Finding& finding, const LostCable& cable) {
  const auto end = [&](const std::string& name, std::optional<std::uint16_t> port) {
    if (name.empty()) return std::string("an unknown switch");
    return port ? name + " port " + lost_port_word(map, name, *port) : "an unknown port of " + name;
  };
  return end(finding.switch_name, cable.port) + " to " + end(cable.peer, cable.peer_port);
}

void add_fault(View& row, const FaultRecord& fault) {
  visit_fields(PrintedFinding{fault.finding}, row);
  row.field("id", fault.id);
  row.nullable("first_seen", fault.first_seen);
  row.nullable("cleared_at", fault.cleared_at);
}

}  // namespace railyard
