#include "daemon/railyard/jobs/runs.h"

#include <algorithm>
#include <ctime>
#include <map>
#include <set>
#include <utility>

#include "daemon/common/running_jobs.h"
#include "daemon/railyard/commands.h"
#include "daemon/railyard/faults/findings.h"
#include "daemon/railyard/views/activity.h"
#include "topo/base/error.h"
#include "topo/base/process.h"
#include "topo/history/gain.h"

namespace railyard {
namespace {

/// A fault can kill a job before a sweep finds it. By default that takes so long at most, on RoCE.
constexpr std::int64_t kFaultFoundWithin = 360;
/// Waiting so many times as much as one's peers is more than uneven traffic usually explains.
constexpr double kNotableWaiting = 3;
/// With bursts, a link that is so busy over a whole sweep is often full.
constexpr double kNotableLoad = 0.8;
constexpr double kNotableSlowdown = 1.01;

// Gathering.

FaultLog faults_met(JobRecord run, const FaultLog& log) {
  const std::set<std::string> own_ends{"COMPLETED", "CANCELLED", "TIMEOUT", "PREEMPTED"};
  const std::int64_t end = run.end;
  if (end != 0 && !own_ends.contains(run.state)) run.end += kFaultFoundWithin;
  std::vector<const FaultRecord*> faults;
  for (const FaultRecord& fault : log) {
    const bool planned = fault.finding.kind == FindingKind::MarkedPort ||
                         fault.circumstance == Circumstance::Maintenance;
    if (planned && end != 0 && fault.first_seen > end) continue;
    if (fault.cleared_at == 0 || fault.cleared_at > run.start) faults.push_back(&fault);
  }
  FaultLog met;
  for (const std::size_t i : FaultMatcher(faults).met_by(run)) met.push_back(*faults[i]);
  std::ranges::stable_sort(met, {}, &FaultRecord::first_seen);
  return met;
}

std::optional<Cost> cost_today(const RailMap& map, const SlurmJob& job) {
  const Config config = load_site_config();
  const Placer placer(map, config.routing);
  const auto others = placer.has_bottlenecks() ? jobs_in_controller() : std::vector<SlurmJob>();
  const Cost cost = RunningJobs(placer, others).cost_today(job, config);
  return only_if(cost.slowdown != 0, cost);
}

void add_faults_and_cost(std::vector<Run>& runs, const std::optional<SlurmJob>& live,
                         const SiteRecords& site) {
  std::optional<RailMap> map;
  try {
    map = MapOption().load_marked().map;
  } catch (const InputError&) {
    if (!stamp_of(faults_path(site.history)).exists()) return;
  }
  const FaultLog log = faults_or_warning(site, map ? &*map : nullptr);
  for (Run& run : runs) run.faults = faults_met(run, log);
  if (map && live && runs.back().end == 0) runs.back().today = cost_today(*map, *live);
}

// Figures.

Cost cost_at_start(const Run& run) {
  const std::optional<JobNote> note = readable_note(run.verdict.c_str());
  return note && note->placement ? note->placement->cost : Cost{};
}

double slowdown_of(const Run& run) {
  if (run.today) return run.today->slowdown;
  return run.traffic ? run.traffic->slowdown() : cost_at_start(run).slowdown;
}

std::string times_text(double times) { return fmt::format("{:.1f} times", times); }

std::optional<double> worst_port_times(const RunTraffic& traffic) {
  return traffic.worst_port ? traffic.times_the_rest(traffic.worst_port->waiting, 1) : std::nullopt;
}

// The conclusion.

std::string when_met(const FaultRecord& fault, const Run& run) {
  if (fault.first_seen <= run.start) return "from its start";
  if (run.end == 0 || fault.first_seen <= run.end) return "from " + to_utc_text(fault.first_seen);
  return "found " + duration_text(static_cast<double>(fault.first_seen - run.end)) +
         " after its end";
}

std::optional<std::string> worst_fault(std::span<const Run> runs) {
  const FaultRecord* worst = nullptr;
  const Run* during = nullptr;
  const auto severity = [](const FaultRecord& fault) {
    return facts_of(fault.finding.kind).severity;
  };
  for (const Run& run : runs) {
    if (!run.faults) continue;
    for (const FaultRecord& fault : *run.faults) {
      if (severity(fault) == FindingSeverity::Note) continue;
      if (worst != nullptr && severity(fault) < severity(*worst)) continue;
      worst = &fault;
      during = &run;
    }
  }
  if (worst == nullptr) return std::nullopt;
  const Finding& finding = worst->finding;
  const std::string& place = finding.node.empty() ? finding.switch_name : finding.node;
  return fmt::format("met a network fault{}: {}{}{}, {}",
                     runs.size() > 1 ? fmt::format(" in run {}", during - runs.data() + 1) : "",
                     to_string(finding.kind), place.empty() ? "" : " at ", place,
                     when_met(*worst, *during));
}

/// The narrowest cause comes first, since one port's waiting is also its rail's and its job's.
std::optional<std::string> sign_of_congestion(const RunTraffic& traffic) {
  const auto waited = [](const std::string& who, double times, const char* peers) {
    return fmt::format("{} waited {} as much as {}", who, times_text(times), peers);
  };
  double most = std::max(worst_port_times(traffic).value_or(0), kNotableWaiting);
  std::optional<std::string> sign;
  if (traffic.worst_port && worst_port_times(traffic) >= kNotableWaiting) {
    sign = waited(fmt::format("{} on rail {}", traffic.worst_port->node, traffic.worst_port->rail),
                  most, "its other ports");
  }
  for (const RailTraffic& rail : traffic.rails) {
    const double times = traffic.times_the_rest(rail.waiting, rail.ports).value_or(0);
    if (times < most) continue;
    most = times;
    sign = waited(fmt::format("rail {}", rail.rail), times, "its other rails");
  }
  if (sign) return sign;
  if (const double times = traffic.waiting().times(traffic.peers).value_or(0);
      times >= kNotableWaiting) {
    return waited("it", times, "other jobs");
  }
  if (!traffic.uplinks || traffic.uplinks->load < kNotableLoad) return std::nullopt;
  return fmt::format("an uplink of {} was {} busy", traffic.uplinks->busiest,
                     share_text(traffic.uplinks->load, 1));
}

// A run's faults and traffic.

void add_faults(View& view, const FaultLog& faults, const Run& run) {
  constexpr std::size_t kMostLines = 10;
  const char* label = "Faults met";
  if (faults.empty()) view.labeled(label, "none");
  view.list("faults", faults, [&](View& row, const FaultRecord& fault) {
    add_fault(row, fault);
    if (std::cmp_greater_equal(&fault - faults.data(), kMostLines)) return;
    const bool outlasted = fault.cleared_at != 0 && (run.end == 0 || fault.cleared_at < run.end);
    row.labeled(std::exchange(label, ""),
                fmt::format("{} {}{}: {}", to_string(fault.finding.kind), when_met(fault, run),
                            outlasted ? " to " + to_utc_text(fault.cleared_at) : "",
                            fault.finding.message));
  });
  if (faults.size() <= kMostLines) return;
  view.labeled("", fmt::format("and {} more; `railyard check --job {}` lists them",
                               faults.size() - kMostLines, run.name()));
}

void add_rails(View& view, const RunTraffic& traffic) {
  // In text, the table stands indented like the lines around it.
  View table({});
  RailMask shared = 0;
  (view.style().json ? view : table)
      .list("rails", traffic.rails, [&](View& row, const RailTraffic& rail) {
        const bool known = rail.seconds > 0;
        row.column("RAIL", "rail", rail.rail);
        row.column("PORTS", "ports", rail.ports);
        row.column("SENT", "sent_bytes", Figure::bytes(only_if(known, rail.sent)));
        row.column("RECEIVED", "received_bytes", Figure::bytes(only_if(known, rail.received)));
        row.column("GBPS_EACH", "gbps_per_port",
                   Figure::fixed(only_if(known, rail.sent * 8 / 1e9 / rail.seconds), 2));
        row.column("WAITS_PER_KB", "waits_per_kb", Figure::fixed(rail.waiting.per_kilobyte(), 2));
        row.column("OVER_OTHER_RAILS", "times_other_rails",
                   Figure::fixed(traffic.times_the_rest(rail.waiting, rail.ports), 2));
        row.field("measured_port_s", rail.seconds);
        row.field("shared_port_s", rail.shared_seconds);
        if (rail.shared_seconds > 0 && rail.rail < kMaxRails) shared |= RailMask{1} << rail.rail;
      });
  if (shared != 0) {
    view.labeled("", "unknown while another job had the same ports, on rail " + bit_ranges(shared));
  }
  const std::string rows = table.output();
  for (const std::string_view row : split(rows, "\n")) view.labeled("", row);
}

void add_waiting(View& view, const RunTraffic& traffic) {
  const Waiting waiting = traffic.waiting();
  const std::optional<double> times = waiting.times(traffic.peers);
  view.labeled("Waiting", times ? times_text(*times) + " as much for each byte as other jobs"
                          : waiting.per_kilobyte()
                              ? "no other job was measured meanwhile to compare it with"
                              : "unknown: its ports sent too little, or count no waits");
  view.field("waits_per_kb", waiting.per_kilobyte());
  view.field("times_other_jobs", times);
  view.object("worst_port", traffic.worst_port, [&](View& part, const PortWaiting& port) {
    const std::optional<double> most = worst_port_times(traffic);
    if (most && *most > 1) {
      part.labeled("", fmt::format("most at {} on rail {}: {} as much as its other ports",
                                   port.node, port.rail, times_text(*most)));
    }
    part.field("node", port.node);
    part.field("rail", port.rail);
    part.field("times_other_ports", most);
  });
}

void add_uplinks(View& part, const UplinkTraffic& uplinks) {
  const std::optional<double> times = uplinks.waiting.times(uplinks.others);
  part.labeled(
      "Uplinks",
      fmt::format("up to {} busy, at {}{}", share_text(uplinks.load, 1), uplinks.busiest,
                  times ? "; they waited " + times_text(*times) + " as much as others" : ""));
  part.field("busiest", uplinks.busiest);
  part.field("load", uplinks.load);
  part.field("times_other_uplinks", times);
}

void add_traffic(View& view, const RunTraffic& traffic, const Run& run) {
  const auto ran = static_cast<double>((run.end == 0 ? std::time(nullptr) : run.end) - run.start);
  const RailTraffic all = traffic.total();
  const double measured = all.ports > 0 ? all.seconds / all.ports : 0;
  view.labeled("Traffic",
               fmt::format("measured for {} of {}", duration_text(measured), duration_text(ran)));
  view.field("measured_s", measured);
  add_rails(view, traffic);
  add_waiting(view, traffic);
  view.object("uplinks", traffic.uplinks, add_uplinks);
  const char* label = "Suspects";
  view.list("suspects", traffic.suspects, [&label](View& row, const Suspect& suspect) {
    const bool hidden = suspect.job.empty();
    const std::string user = user_name(suspect.uid);
    row.labeled(
        std::exchange(label, ""),
        fmt::format("{} sent {} below the same uplinks",
                    hidden ? "another user's job" : fmt::format("job {} ({})", suspect.job, user),
                    Figure::bytes(suspect.sent).text()));
    row.nullable("job", suspect.job);
    row.field("user", only_if(!hidden, user));
    row.field("sent_bytes", suspect.sent);
  });
}

void add_network(View& view, const Run& run) {
  if (run.faults) add_faults(view, *run.faults, run);
  view.object("traffic", run.traffic,
              [&](View& part, const RunTraffic& traffic) { add_traffic(part, traffic, run); });
  if (!run.traffic && run.nodes > 1) {
    view.labeled("Traffic", "unknown: it takes two readings by railyardd, whose StateDir has them");
  }
}

void add_run(View& view, const Run& run) {
  add_period(view, run);
  view.field("state", run.state);
  say_slowdown(view, run);
  view.nullable("slowdown", slowdown_of(run));
  add_network(view, run);
}

}  // namespace

std::vector<Run> runs_of(const std::string& id, const std::optional<SlurmJob>& live,
                         std::span<const JobRecord> logged, const SiteRecords& site) {
  std::map<std::uint64_t, Run> found;
  const auto take = [&](const JobRecord& run) {
    if (!run.is_canceled_wait()) found[run.key()] = {run};
  };
  // The id of an array is also that of its last task.
  const JobQuery query{.job = live ? std::to_string(live->id) : id};
  std::ranges::for_each(logged, take);
  if (live) {
    const std::optional<JobRecord> current = record_of(*live);
    if (current) take(*current);
    const bool completing = live->state == "COMPLETING";
    const std::size_t most = parse_number<std::size_t>(live->fields.get("Restarts")).value_or(0) +
                             (current || completing ? 1 : 0);
    if (most > found.size() || completing) read_site_jobs(site, query, {}, take);
    // Any others belong to an earlier job with the same id.
    while (found.size() > most) found.erase(found.begin());
  }
  if (found.empty()) return {};
  read_measured_runs(site, {.since = found.begin()->second.start, .job = query.job},
                     [&](const JobRecord& run) {
                       if (found.contains(run.key())) found[run.key()].traffic = run.traffic;
                     });
  std::vector<Run> runs;
  runs.reserve(found.size());
  for (auto& entry : found) runs.push_back(std::move(entry.second));
  if (!site.state_dir.empty()) add_faults_and_cost(runs, live, site);
  return runs;
}

std::string network_conclusion(std::span<const Run> runs) {
  if (std::optional<std::string> fault = worst_fault(runs)) return *fault;
  const Run& last = runs.back();
  if (last.nodes < 2) return "has one node, so the fabric hardly matters to it";
  const auto sign = last.traffic ? sign_of_congestion(*last.traffic) : std::nullopt;
  if (sign) return "shows signs of congestion: " + *sign;
  const char* unknown = "";
  if (!last.traffic || !last.traffic->waiting().per_kilobyte()) {
    unknown = last.faults ? "its waiting" : "its faults and its waiting";
  } else if (!last.faults) {
    unknown = "its faults";
  }
  const std::string clause =
      slowdown_of(last) < kNotableSlowdown
          ? "shows no sign of network trouble"
          : fmt::format("may run {} longer for its place in the fabric, by a model",
                        share_text(slowdown_of(last) - 1, 1));
  return *unknown == '\0' ? clause
                          : fmt::format("{}; nothing is known here of {}", clause, unknown);
}

void add_period(View& view, const JobRecord& run) {
  const std::string start = to_utc_text(run.start);
  view.labeled("Ran",
               run.end == 0 ? "since " + start : "from " + start + " to " + to_utc_text(run.end));
  view.labeled("Nodes", run.hosts);
  view.field("start", run.start);
  view.nullable("end", run.end);
  view.field("node_list", run.hosts);
}

void say_slowdown(View& view, const Cost& cost, std::string_view when) {
  if (cost.slowdown == 0) return;
  view.labeled("Slowdown",
               fmt::format("{:.3f} times the run time of an ideal placement, by a model{}",
                           cost.slowdown, when));
  const std::map<std::string, std::string> meanings = {
      {"distance", "more switches between its nodes than it needs"},
      {"congestion", "uplinks that are too few, lost or shared, or flows that collide"},
      {"rails", "sick or misaligned ports, or sick NVLink"},
      {"nvlink", "being split over NVLink domains"}};
  auto worst_first = kLossCauses;
  std::ranges::stable_sort(worst_first, std::greater(),
                           [&](const auto& cause) { return cost.loss.*cause.second; });
  for (const auto& [name, cause] : worst_first) {
    if (cost.loss.*cause == 0) break;
    view.labeled("", fmt::format("{} from {}: {}", share_text(cost.loss.*cause, 1), name,
                                 meanings.at(name)));
  }
}

void say_slowdown(View& view, const Run& run) {
  const Cost start = cost_at_start(run);
  const auto differs = [&](double slowdown) { return std::abs(slowdown - start.slowdown) >= 5e-4; };
  const std::string at_start = fmt::format("{:.3f} at its start", start.slowdown);
  if (run.today) {
    const bool changed = start.slowdown != 0 && differs(run.today->slowdown);
    say_slowdown(view, *run.today, changed ? "; it was " + at_start : "");
  } else if (run.traffic && differs(run.traffic->worst_slowdown)) {
    say_slowdown(view, {.slowdown = run.traffic->slowdown()},
                 fmt::format("; {:.3f} at worst, and {}", run.traffic->worst_slowdown, at_start));
  } else {
    say_slowdown(view, start, run.traffic ? "" : ", at its start");
  }
}

void add_runs(View& view, std::span<const Run> runs, bool after_verdict) {
  if (!view.style().json) {
    std::size_t left = runs.size();
    if (after_verdict && left > 0) add_network(view, runs[--left]);
    for (; left > 0; --left) {
      view.say("Run {} of {} ended as {}", left, runs.size(), runs[left - 1].state);
      add_run(view, runs[left - 1]);
    }
    return;
  }
  view.list("runs", runs, add_run);
  if (runs.empty()) return;
  view.field("conclusion", network_conclusion(runs));
  view.nullable("slowdown", slowdown_of(runs.back()));
  if (!runs.back().faults) return;
  FaultLog all;
  for (const Run& run : runs) all = merge_faults(std::move(all), run.faults.value_or(FaultLog{}));
  view.list("faults", all, add_fault);
}

}  // namespace railyard
