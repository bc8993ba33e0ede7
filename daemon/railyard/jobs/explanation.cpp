#include "daemon/railyard/jobs/explanation.h"

#include <fmt/core.h>

#include <array>
#include <map>

#include "daemon/railyard/history/todo_list.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/model/map_queries.h"
#include "topo/store/printed_json.h"

namespace railyard {
namespace {

std::string reason_for(const std::string& word) {
  const std::map<std::string_view, std::string_view> reasons = {
      {"off", "the job has --rails=off"},
      {"request", "Railyard leaves this form of request alone"},
      {"topology", "the partition's block, ring or torus topology has rules of its own"},
      {"unmapped", "nodes that are not in the map had to be considered"},
      {"uneven", "no nodes had room for equal shares of the job"},
      {"segment", "no free groups or NVLink domains could hold its segments whole"},
      {"preemption", "the job could start only by preempting"},
      {"rejected", "Slurm turned down Railyard's proposals"},
      {"islands", "no one part of the fabric, as the map has it, had enough free nodes"}};
  const auto found = reasons.find(word);
  return found == reasons.end() ? word : std::string(found->second);
}

std::string explained_row(std::string_view label, std::string_view text) {
  return text.empty() ? "" : fmt::format("  {:15}{}\n", label, printable(text));
}

std::string cost_sentence(const Cost& cost) {
  std::string text = fmt::format("{} group{}, {:.3f} pair hops, {:.3f} ring hops, {}", cost.groups,
                                 cost.groups == 1 ? "" : "s", cost.pair_hops, cost.ring_hops,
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

std::string slowdown_row(const Cost& cost) {
  if (cost.slowdown == 0) return "";
  return explained_row(
      "Slowdown",
      fmt::format("{:.3f} times the run time of an ideal placement, by a model", cost.slowdown));
}

/// Verdicts from before there was a slowdown say nothing of the tasks.
std::string task_rows(const JobNote& note, const Cost& cost) {
  if (cost.slowdown == 0 || cost.groups < 2) return "";
  if (note.ordered) return explained_row("Tasks", "in rank order");
  if (note.by_host_file) {
    return explained_row("Tasks",
                         "as the job's host file says; the figures assume the order of names");
  }
  return explained_row("Tasks", fmt::format("in Slurm's order{}; see --rails-order",
                                            note.by_topology ? ", by its topology" : ""));
}

std::string layout_row(const JobNote& note) {
  if (!note.layout) return "";
  return explained_row(
      "Layout",
      to_string(*note.layout) +
          (note.layout_unfit ? ", ignored: its ranks do not divide among the job's nodes in the map"
                             : ""));
}

std::string placement_rows(std::string_view label, const std::optional<NotedPlacement>& noted) {
  if (!noted) return "";
  return explained_row(label, noted->hosts) +
         explained_row(noted->hosts.empty() ? label : "", cost_sentence(noted->cost)) +
         slowdown_row(noted->cost);
}

std::string ideal_row(const std::optional<NotedPlacement>& noted) {
  if (!noted) return "";
  return explained_row("Ideal",
                       fmt::format("{:.3f} pair hops on the nodes that it may use; excess {:.3f}",
                                   noted->cost.ideal_pair_hops, noted->cost.excess()));
}

std::string avoided_rows(const JobNote& note) {
  const std::map<std::string_view, std::string_view> faults = {
      {"errors", "has rising error counters"},
      {"miscabled", "is cabled to another rail's or group's leaf"}};
  std::string rows;
  for (const NotedAvoidance& avoided : note.avoided) {
    const auto fault = faults.find(avoided.fault);
    rows += explained_row(rows.empty() ? "Avoided" : "",
                          avoided.fault == "nvlink"
                              ? avoided.host + ": its NVLink is not healthy"
                              : fmt::format("{}: rail {} {}", avoided.host, avoided.rail,
                                            fault == faults.end() ? "is " + avoided.fault
                                                                  : std::string(fault->second)));
  }
  if (note.avoided_count <= note.avoided.size()) return rows;
  return rows + explained_row("", fmt::format("and {} more; `railyard check` lists them",
                                              note.avoided_count - note.avoided.size()));
}

std::string seconds_row(std::string_view label, std::int64_t seconds) {
  return explained_row(label, seconds == 0 ? "" : fmt::format("{} s", seconds));
}

std::string run_row(const std::optional<JobRecord>& run) {
  if (!run) return "";
  const std::string start = to_utc_text(run->start);
  return explained_row("Ran", run->end == 0
                                  ? "since " + start
                                  : fmt::format("from {} to {}", start, to_utc_text(run->end)));
}

std::string fault_rows(const ExplainedJob& job) {
  constexpr std::size_t kMostFaultsShown = 10;
  if (!job.faults || !job.run) return "";
  if (job.faults->empty()) return explained_row("Faults met", "none");
  std::string rows;
  for (const FaultRecord& fault :
       std::span(*job.faults).first(std::min(job.faults->size(), kMostFaultsShown))) {
    const std::string from =
        fault.first_seen <= job.run->start ? "its start" : to_utc_text(fault.first_seen);
    const bool outlasted =
        fault.cleared_at != 0 && (job.run->end == 0 || fault.cleared_at < job.run->end);
    rows += explained_row(rows.empty() ? "Faults met" : "",
                          fmt::format("{} from {}{}: {}", to_string(fault.finding.kind), from,
                                      outlasted ? " to " + to_utc_text(fault.cleared_at) : "",
                                      fault.finding.message));
  }
  if (job.faults->size() <= kMostFaultsShown) return rows;
  return rows + explained_row("", fmt::format("and {} more; `railyard check --job {}` lists them",
                                              job.faults->size() - kMostFaultsShown, job.id));
}

std::string started_rows(const ExplainedJob& job, const JobNote& note) {
  const bool shadow = note.kind == NoteKind::Shadow;
  std::string chooser = note.why.empty() ? "Railyard" : "stock Slurm: " + reason_for(note.why);
  if (shadow) chooser = "stock Slurm: Railyard is in shadow mode";
  std::string rows =
      explained_row("Chosen by", chooser) + run_row(job.run) + explained_row("Nodes", job.hosts);
  if (note.placement) {
    rows += explained_row("Rank order", note.placement->hosts) +
            explained_row("Spares", note.spares) + task_rows(note, note.placement->cost) +
            layout_row(note) + explained_row("Groups", note.group_names) +
            explained_row("NVLink", note.domain_names) +
            explained_row("Rails", note.rails.empty() ? "all" : note.rails) +
            explained_row("Cost", cost_sentence(note.placement->cost)) + ideal_row(note.placement) +
            slowdown_row(note.placement->cost);
  }
  if (!note.ignored.empty()) {
    rows +=
        explained_row("Ignored", note.ignored + ": no such option, or a bad value for this job");
  }
  if (note.unmapped != 0) {
    rows += explained_row("Unmapped",
                          fmt::format("{} of the nodes, left out of the cost", note.unmapped));
  }
  return rows + placement_rows("Would choose", note.other) +
         seconds_row(shadow ? "Would wait" : "Waited", note.waited) +
         explained_row("Held idle",
                       note.held_gpu_seconds == 0
                           ? ""
                           : fmt::format("{:.2f} GPU-hours while it waited",
                                         static_cast<double>(note.held_gpu_seconds) / 3600)) +
         avoided_rows(note) + fault_rows(job);
}

/// For a job that keeps nothing.
std::string held_back_rows(const ExplainedJob& job, const JobNote& note) {
  const std::map<std::string_view, std::string_view> reasons = {
      {"strict", "the best placement on the nodes in service, as --rails=strict asks"},
      {"segment", "NVLink domains with room for its segments whole"},
      {"lost",
       "its turn in the queue: it waited for a better placement, and lost the GPUs that it kept"}};
  const auto reason = reasons.find(note.why.empty() ? "strict" : note.why);
  const bool can_start = note.why != "segment" && note.why != "lost";
  return explained_row("Waiting for", reason == reasons.end() ? note.why : reason->second) +
         explained_row("Since", note.since ? to_utc_text(*note.since) : "") +
         explained_row("Expected", note.expected ? to_utc_text(*note.expected) : "unknown") +
         explained_row("To start now", can_start ? "railyard start " + job.id : "");
}

std::string waiting_rows(const ExplainedJob& job, const JobNote& note) {
  if (job.state != "PENDING") return "  It ended while it waited for a better placement.\n";
  if (!note.deadline) return held_back_rows(job, note);
  const std::string rows = placement_rows("Waiting for", note.placement) +
                           ideal_row(note.placement) + placement_rows("Instead of", note.other) +
                           explained_row("Keeps", note.kept) +
                           explained_row("Since", note.since ? to_utc_text(*note.since) : "");
  if (*note.deadline <= job.now) return rows + explained_row("Expected", "now; its wait is over");
  return rows + explained_row("Expected", note.expected ? to_utc_text(*note.expected) : "") +
         explained_row("At most until", to_utc_text(*note.deadline)) +
         explained_row("To start now", "railyard start " + job.id);
}

std::string note_rows(const ExplainedJob& job, const JobNote& note) {
  const bool started = note.kind == NoteKind::Placed || note.kind == NoteKind::Shadow;
  return started ? started_rows(job, note) : waiting_rows(job, note);
}

std::string blockage_rows(const Blockage& blockage) {
  if (blockage.by.empty()) {
    return fmt::format(
        "  Railyard may be part of the cause: {} for a better placement, and could be in the way "
        "of "
        "a job\n  that this one follows. `railyard waiting` has the list.\n",
        count_of(blockage.waiting, "job") + (blockage.waiting == 1 ? " waits" : " wait"));
  }
  std::string rows = blockage.needs_kept_gpus
                         ? "  Railyard is the cause: it needs GPUs that waiting jobs keep.\n"
                         : "  Railyard is the cause: it is behind a waiting job, so only backfill "
                           "can start it.\n";
  for (const WaitingJob& waiting : blockage.by) {
    const std::optional<std::int64_t> deadline = waiting.note.deadline;
    rows += explained_row(fmt::format("Job {}", waiting.job.id),
                          deadline ? fmt::format("keeps {} of {}, and starts by {}",
                                                 count_of(waiting.kept_gpus(), "GPU"),
                                                 waiting.note.kept, to_utc_text(*deadline))
                                   : "keeps nothing, and waits with no bound");
  }
  return rows + "  `railyard start JOBID` ends a job's wait.\n";
}

Json::Value noted_json(const std::optional<NotedPlacement>& noted) {
  if (!noted) return {};
  Json::Value value;
  for (const std::string& name : expand_hostlist(noted->hosts)) value["nodes"].append(name);
  add_cost(value, noted->cost);
  return value;
}

void add_note_json(const JobNote& note, Json::Value& root) {
  constexpr std::array<const char*, 4> kVerdicts = {"placed", "shadow", "waiting", "never"};
  const bool shadow = note.kind == NoteKind::Shadow;
  root["verdict"] = kVerdicts.at(index_of(note.kind));
  root["placement"] = noted_json(note.placement);
  if (note.other) root[shadow ? "would_choose" : "available"] = noted_json(note.other);
  if (!note.why.empty()) root["why"] = note.why;
  root["ordered"] = note.ordered;
  if (!note.spares.empty()) root["spares"] = note.spares;
  if (!note.ignored.empty()) root["ignored"] = note.ignored;
  if (note.layout) root[note.layout_unfit ? "unfit_layout" : "layout"] = to_string(*note.layout);
  for (const std::string_view name : split(note.domain_names, ","))
    root["nvlink_domains"].append(std::string(name));
  root["unmapped_nodes"] = note.unmapped;
  root[shadow ? "would_wait_s" : "waited_s"] = note.waited;
  root["held_gpu_s"] = note.held_gpu_seconds;
  if (note.since) root["since"] = *note.since;
  if (note.expected) root["expected"] = *note.expected;
  if (note.deadline) root["deadline"] = *note.deadline;
  for (const std::string& name : expand_hostlist(note.kept)) root["keeps"].append(name);
  root["avoided_count"] = note.avoided_count;
  root["avoided"] = Json::arrayValue;
  for (const NotedAvoidance& avoided : note.avoided) {
    Json::Value& row = root["avoided"].append(Json::objectValue);
    row["node"] = avoided.host;
    row["rail"] = avoided.rail;
    row["fault"] = avoided.fault;
  }
}

}  // namespace

std::string explanation_text(const ExplainedJob& job) {
  const std::string heading = printable(fmt::format(
      "Job {} is {}{}", job.id, job.state, job.reason.empty() ? "" : " (" + job.reason + ")"));
  if (job.note) return heading + "\n" + note_rows(job, *job.note);
  if (job.blockage.waiting > 0) return heading + "\n" + blockage_rows(job.blockage);
  if (job.forgotten) {
    return heading +
           "\n  The controller has forgotten it, and neither the history nor accounting has its "
           "verdict.\n";
  }
  return heading + "\n" +
         (job.state == "PENDING"
              ? "  It is not waiting on Railyard's account; the reason is Slurm's own.\n"
              : "  Railyard has no record of it: the plugin was off or had no map when it "
                "started.\n"
                "  `railyard doctor` on the controller says which.\n");
}

Json::Value explanation_json(const ExplainedJob& job) {
  Json::Value root;
  root["job"] = job.id;
  root["state"] = job.state;
  root["node_list"] = job.hosts;
  root["verdict"] = Json::nullValue;
  root["blocked_by"] = Json::arrayValue;
  for (const WaitingJob& waiting : job.blockage.by) root["blocked_by"].append(waiting.job.id);
  if (job.note) add_note_json(*job.note, root);
  if (job.run) {
    root["start"] = job.run->start;
    root["end"] = job.run->end == 0 ? Json::Value() : Json::Value(job.run->end);
  }
  if (job.faults) {
    root["faults"] = Json::arrayValue;
    for (const FaultRecord& fault : *job.faults) root["faults"].append(fault_json(fault));
  }
  return root;
}

}  // namespace railyard
