// `railyard explain JOBID`. A job's verdict is in its SystemComment, so for a job that the
// controller knows this works wherever scontrol does. Older jobs, faults and traffic need the
// site's records.
#include <algorithm>
#include <array>
#include <ctime>
#include <map>

#include "daemon/railyard/commands.h"
#include "daemon/railyard/jobs/runs.h"
#include "daemon/railyard/views/activity.h"
#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/history/gain.h"
#include "topo/model/map_queries.h"
#include "topo/store/printed_json.h"

namespace railyard {
namespace {

struct ExplainedJob {
  std::string id;
  /// The controller has forgotten it, and all this is from the history or from accounting.
  bool forgotten = false;
  /// These three are as Slurm prints them.
  std::string state;
  std::string reason;
  std::string hosts;
  std::optional<JobNote> note;
  /// For a pending job with no note: how many jobs wait, and those that are seen to be in its way.
  std::size_t waiting = 0;
  std::vector<WaitingJob> blockers;
  /// The controller's record, or else the history's.
  std::optional<SlurmJob> live;
  std::vector<JobRecord> logged;
  std::vector<Run> runs;

  /// The verdict is on the last of `runs`, and not on a wait that follows it.
  bool has_started() const {
    return note && (note->kind == NoteKind::Placed || note->kind == NoteKind::Shadow);
  }
  const Run* last_run() const { return has_started() && !runs.empty() ? &runs.back() : nullptr; }
};

// Finding the job.

SiteRecords records_if_any() try { return MapOption().records(); } catch (const InputError& error) {
  print_warning(fmt::format("the history is left out: {}", error.what()));
  return {};
}

/// By its last run, or else its last wait. `logged` is not empty.
ExplainedJob job_from_history(const std::string& id, std::vector<JobRecord> logged) {
  const JobRecord last =
      *std::max_element(logged.rbegin(), logged.rend(), [](const auto& a, const auto& b) {
        return std::pair(!a.is_canceled_wait(), a.start) <
               std::pair(!b.is_canceled_wait(), b.start);
      });
  return {.id = id,
          .forgotten = true,
          .state = last.state,
          .hosts = last.hosts,
          .note = find_note(last.verdict),
          .logged = std::move(logged)};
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
  std::vector<JobRecord> logged;
  const auto is_in_history = [&] {
    problem = read_site_jobs(site, {.job = id}, {}, [&](const JobRecord& run) {
                logged.push_back(run);
              }).problem;
    return !logged.empty();
  };
  if (!slurm_is_up() && is_in_history()) return job_from_history(id, std::move(logged));
  if (const std::optional<SlurmJob> job = slurm_job(id)) {
    ExplainedJob found{.id = id,
                       .state = job->state,
                       .reason = job->state == "PENDING" ? job->fields.get("Reason") : "",
                       .hosts = job->hosts,
                       .note = find_note(job->system_comment),
                       .live = job};
    for (WaitingJob& own : waiting_jobs({&*job, 1})) found.note = std::move(own.note);
    const bool parked = found.reason.starts_with("JobHeld") || found.reason == "BeginTime";
    if (job->state != "PENDING" || found.note || parked) return found;
    const std::vector<WaitingJob> waiting = waiting_jobs(slurm_jobs());
    found.waiting = waiting.size();
    found.blockers = blockers_of(*job, waiting);
    return found;
  }
  if (is_in_history()) return job_from_history(id, std::move(logged));
  if (std::optional<ExplainedJob> job = job_from_accounting(id)) return std::move(*job);
  if (problem.empty() && !stamp_of(site.history).exists())
    problem = "it is on the controller's host";
  std::string history =
      site.shows_only_own_jobs() ? "the history of your own jobs lacks it" : "the history lacks it";
  if (!problem.empty()) history = "the history cannot be read here: " + problem;
  throw InputError(
      fmt::format("Slurm knows no job {}, and {}; `squeue` lists the current ones", id, history));
}

// The verdict.

using Meanings = std::map<std::string, std::string>;

/// A later release may write a word that this one lacks.
std::string meaning_of(const std::string& word, const Meanings& meanings,
                       const std::string& otherwise) {
  return meanings.contains(word) ? meanings.at(word) : otherwise;
}

std::string chooser_of(const JobNote& note) {
  const Meanings reasons = {
      {"off", "the job has --rails=off"},
      {"request", "Railyard leaves this form of request alone"},
      {"topology", "the partition's block, ring or torus topology has rules of its own"},
      {"unmapped", "nodes that are not in the map had to be considered"},
      {"uneven", "no nodes had room for equal shares of the job"},
      {"segment", "no free groups or NVLink domains could hold its segments whole"},
      {"preemption", "the job could start only by preempting"},
      {"rejected", "Slurm turned down Railyard's proposals"},
      {"islands", "no one part of the fabric, as the map has it, had enough free nodes"}};
  if (note.kind == NoteKind::Shadow) return "stock Slurm: Railyard is in shadow mode";
  return note.why.empty() ? "Railyard" : "stock Slurm: " + meaning_of(note.why, reasons, note.why);
}

std::string cost_sentence(const Cost& cost) {
  std::string text = fmt::format("{}, {:.3f} pair hops, {:.3f} ring hops, {}",
                                 count_of(cost.groups, "group"), cost.pair_hops, cost.ring_hops,
                                 cost.aligned ? "rails aligned" : "rails not aligned");
  if (cost.spread > 0) {
    text += fmt::format(", spread {:.3f} (ideal {:.3f})", cost.spread, cost.ideal_spread);
  }
  if (cost.domains != 0) {
    text +=
        fmt::format(", {} (ideal {})", count_of(cost.domains, "NVLink domain"), cost.ideal_domains);
  }
  if (cost.unhealthy_nodes != 0) {
    text += fmt::format(", an unhealthy rail on {} of its nodes", cost.unhealthy_nodes);
  }
  return cost.within_nvlink ? text : text + ", GPUs split between NVLink islands";
}

void add_held(View& view, const JobNote& note) {
  view.field("held_gpu_s", note.held_gpu_seconds);
  const double held = static_cast<double>(note.held_gpu_seconds) / kSecondsInHour;
  if (held != 0) view.labeled("Held idle", fmt::format("{:.2f} GPU-hours while it waited", held));
}

void say_ideal(View& view, const Cost& cost) {
  view.labeled("Ideal", fmt::format("{:.3f} pair hops on the nodes that it may use; excess {:.3f}",
                                    cost.ideal_pair_hops, cost.excess()));
}

void add_placement(View& part, const NotedPlacement& noted) {
  if (!part.style().json) return;
  if (!noted.hosts.empty()) part.field("nodes", expand_hostlist(noted.hosts));
  add_cost(part.json(), noted.cost);
}

/// One that the job does not have.
void add_alternative(View& view, const char* label, const char* member,
                     const std::optional<NotedPlacement>& noted) {
  if (!noted) return;
  view.object(member, noted, add_placement);
  view.labeled(label, noted->hosts);
  view.labeled(noted->hosts.empty() ? label : "", cost_sentence(noted->cost));
  say_slowdown(view, noted->cost);
}

std::string task_order_of(const JobNote& note) {
  if (note.ordered) return "in rank order";
  if (note.by_host_file)
    return "as the job's host file says; the figures assume the order of names";
  return fmt::format("in Slurm's order{}; see --rails-order",
                     note.by_topology ? ", by its topology" : "");
}

void add_own_placement(View& view, const JobNote& note, const Run* run) {
  view.object("placement", note.placement, add_placement);
  view.field("ordered", note.ordered);
  const Cost cost = note.placement ? note.placement->cost : Cost{};
  if (note.placement) view.labeled("Rank order", note.placement->hosts);
  view.labeled("Spares", note.spares);
  view.sparse("spares", note.spares, "");
  // A verdict that has no slowdown is too old to say anything of the tasks.
  if (cost.slowdown != 0 && cost.groups > 1) view.labeled("Tasks", task_order_of(note));
  if (note.layout) {
    const char* unfit = ", ignored: its ranks do not divide among the job's nodes in the map";
    view.labeled("Layout", to_string(*note.layout) + (note.layout_unfit ? unfit : ""));
    view.field(note.layout_unfit ? "unfit_layout" : "layout", note.layout);
  }
  view.labeled("Groups", note.group_names);
  view.labeled("NVLink", note.domain_names);
  for (const std::string_view name : split(note.domain_names, ","))
    view.json()["nvlink_domains"].append(std::string(name));
  if (!note.placement) return;
  view.labeled("Rails", note.rails.empty() ? "all" : note.rails);
  view.labeled("Cost", cost_sentence(cost));
  say_ideal(view, cost);
  run != nullptr ? say_slowdown(view, *run) : say_slowdown(view, cost);
}

void add_avoided(View& view, const JobNote& note) {
  const Meanings faults = {{"errors", "has rising error counters"},
                           {"recurring", "has faults that keep returning"},
                           {"miscabled", "is cabled to another rail's or group's leaf"}};
  const char* label = "Avoided";
  view.list("avoided", note.avoided, [&](View& row, const NotedAvoidance& avoided) {
    const auto& [host, rail, fault] = avoided;
    row.labeled(std::exchange(label, ""),
                fault == "nvlink" ? host + ": its NVLink is not healthy"
                                  : fmt::format("{}: rail {} {}", host, rail,
                                                meaning_of(fault, faults, "is " + fault)));
    row.field("node", host);
    row.field("rail", rail);
    row.field("fault", fault);
  });
  view.field("avoided_count", note.avoided_count);
  if (note.avoided_count <= note.avoided.size()) return;
  view.labeled("", fmt::format("and {} more; `railyard check` lists them",
                               note.avoided_count - note.avoided.size()));
}

void add_start(View& view, const ExplainedJob& job, const JobNote& note) {
  const bool shadow = note.kind == NoteKind::Shadow;
  view.labeled("Chosen by", chooser_of(note));
  view.sparse("why", note.why, "");
  const Run* run = job.last_run();
  run != nullptr ? add_period(view, *run) : view.labeled("Nodes", job.hosts);
  add_own_placement(view, note, run);
  if (!note.ignored.empty()) {
    view.labeled("Ignored", note.ignored + ": no such option, or a bad value for this job");
    view.field("ignored", note.ignored);
  }
  if (note.unmapped != 0) {
    view.labeled("Unmapped", fmt::format("{} of the nodes, left out of the cost", note.unmapped));
  }
  view.field("unmapped_nodes", note.unmapped);
  if (shadow) add_alternative(view, "Would choose", "would_choose", note.other);
  if (note.waited != 0)
    view.labeled(shadow ? "Would wait" : "Waited", duration_text(static_cast<double>(note.waited)));
  view.field(shadow ? "would_wait_s" : "waited_s", note.waited);
  add_held(view, note);
  add_avoided(view, note);
}

void add_wait(View& view, const ExplainedJob& job, const JobNote& note) {
  const Meanings reasons = {
      {"strict", "the best placement on the nodes in service, as --rails=strict asks"},
      {"segment", "NVLink domains with room for its segments whole"},
      {"lost",
       "its turn in the queue: it waited for a better placement, and lost the GPUs that it kept"}};
  // Only a job that keeps GPUs has a deadline.
  if (note.deadline || view.style().json) {
    add_alternative(view, "Waiting for", "placement", note.placement);
    if (note.placement) say_ideal(view, note.placement->cost);
    add_alternative(view, "Instead of", "available", note.other);
    view.labeled("Keeps", note.kept);
    if (!note.kept.empty()) view.field("keeps", expand_hostlist(note.kept));
  } else {
    view.labeled("Waiting for",
                 meaning_of(note.why.empty() ? "strict" : note.why, reasons, note.why));
  }
  view.labeled("Since", Time{note.since}.text());
  view.sparse("since", note.since, std::nullopt);
  view.sparse("expected", note.expected, std::nullopt);
  view.sparse("deadline", note.deadline, std::nullopt);
  if (note.deadline && *note.deadline <= std::time(nullptr))
    return view.labeled("Expected", "now; its wait is over");
  view.labeled("Expected", note.expected ? to_utc_text(*note.expected) : "unknown");
  view.labeled("At most until", Time{note.deadline}.text());
  if (note.why != "segment" && note.why != "lost")
    view.labeled("To start now", "railyard start " + job.id);
}

void add_verdict(View& view, const ExplainedJob& job, const JobNote& note) {
  constexpr std::array<const char*, 4> kVerdicts = {"placed", "shadow", "waiting", "never"};
  view.field("verdict", kVerdicts.at(index_of(note.kind)));
  // In JSON, every verdict has the members of a start.
  if (job.has_started() || view.style().json) add_start(view, job, note);
  if (job.has_started()) return;
  if (job.state == "PENDING" || view.style().json) return add_wait(view, job, note);
  view.say("  It ended while it waited for a better placement.");
  add_held(view, note);
}

// A job without a verdict.

void say_blockers(View& view, const std::vector<WaitingJob>& blockers) {
  view.say("  Railyard is the cause: {}.",
           blockers.front().kept.empty()
               ? "it is behind a waiting job, so only backfill can start it"
               : "it needs GPUs that waiting jobs keep");
  for (const WaitingJob& waiting : blockers) {
    const std::optional<std::int64_t> deadline = waiting.note.deadline;
    view.labeled(fmt::format("Job {}", waiting.job.id),
                 deadline ? fmt::format("keeps {} of {}, and starts by {}",
                                        count_of(waiting.kept_gpus, "GPU"), waiting.note.kept,
                                        to_utc_text(*deadline))
                          : "keeps nothing, and waits with no bound");
  }
  view.say("  `railyard start JOBID` ends a job's wait.");
}

void say_plan(View& view, const SlurmJob& job) {
  if (job.start == 0 || job.fields.names("SchedNodeList").size() < 2) return;
  view.labeled("Planned", job.fields.get("SchedNodeList") + " from " + to_utc_text(job.start));
  view.say(
      "  Under --rails=auto, that may be after its earliest start, for nodes that save more time.");
}

void say_why_no_verdict(View& view, const ExplainedJob& job) {
  if (!job.blockers.empty()) {
    say_blockers(view, job.blockers);
  } else if (job.waiting > 0) {
    view.say(
        "  Railyard may be part of the cause: {} {} for a better placement, and could be in the "
        "way of a job",
        count_of(job.waiting, "job"), job.waiting == 1 ? "waits" : "wait");
    view.say("  that this one follows. `railyard waiting` has the list.");
  } else if (job.forgotten) {
    view.say(
        "  The controller has forgotten it, and neither the history nor accounting has its "
        "verdict.");
  } else if (job.state == "PENDING") {
    view.say("  It is not waiting on Railyard's account; the reason is Slurm's own.");
    if (job.live) say_plan(view, *job.live);
  } else if (job.runs.empty()) {
    view.say("  Railyard has no record of it: the plugin was off or had no map when it started.");
    view.say("  `railyard doctor` on the controller says which.");
  }
}

struct ExplainOptions {
  std::string job;
  ViewStyle style;
};

ExitStatus explain(const ExplainOptions& options) {
  const SiteRecords site = records_if_any();
  ExplainedJob job = find_job_to_explain(options.job, site);
  job.runs = runs_of(options.job, job.live, job.logged, site);
  // Slurm then names only the nodes that have not finished.
  if (job.state == "COMPLETING" && !job.runs.empty()) job.hosts = job.runs.back().hosts;
  View view(options.style);
  view.say("Job {} is {}{}{}", job.id, job.state, job.reason.empty() ? "" : " (" + job.reason + ")",
           job.runs.empty() ? "" : " and " + network_conclusion(job.runs));
  view.field("job", job.id);
  view.field("state", job.state);
  view.field("node_list", job.hosts);
  view.field("verdict", Json::Value());
  Json::Value& blocked_by = view.json()["blocked_by"] = Json::arrayValue;
  for (const WaitingJob& waiting : job.blockers) blocked_by.append(waiting.job.id);
  job.note ? add_verdict(view, job, *job.note) : say_why_no_verdict(view, job);
  add_runs(view, job.runs, job.has_started());
  view.print();
  return job.note || !job.runs.empty() ? ExitStatus::Fine : ExitStatus::Findings;
}

}  // namespace

void add_explain_command(Command& program) {
  Command command =
      program.subcommand("explain", "Say whether the network slowed a job, and how it was placed");
  ExplainOptions& options = command.runs(explain);
  command.option("JOBID", options.job, "Such as 12, 12_3 or 12+1").required();
  command.flag("--json", options.style.json, "Print JSON");
}

}  // namespace railyard
