#include "daemon/railyard/history/todo_list.h"

#include <fmt/format.h>

#include <algorithm>

#include "topo/base/strings.h"
#include "topo/base/table.h"
#include "topo/json/json.h"
#include "topo/model/map_queries.h"
#include "topo/store/printed_json.h"

namespace railyard {
namespace {

std::string severity_word(const Todo& todo) {
  return to_string(facts_of(todo.fault.finding.kind).severity);
}

/// Those that run come first, and then the others from the last to end.
std::vector<std::string> jobs_of(const Todo& todo) {
  std::vector<std::string> jobs = todo.running_jobs;
  jobs.insert(jobs.end(), todo.ended_jobs.rbegin(), todo.ended_jobs.rend());
  return jobs;
}

std::string some_jobs(const Todo& todo, std::size_t most) {
  std::vector<std::string> jobs = jobs_of(todo);
  jobs.resize(std::min(jobs.size(), most));
  if (todo.job_count > jobs.size())
    jobs.push_back(fmt::format("+{}", todo.job_count - jobs.size()));
  return fmt::to_string(fmt::join(jobs, ","));
}

std::string age_text(std::int64_t time, std::int64_t now) {
  if (time == 0) return "";
  const std::int64_t minutes = std::max<std::int64_t>(now - time, 0) / 60;
  if (minutes < 120) return fmt::format("{}m", minutes);
  return minutes < 48 * 60 ? fmt::format("{}h", minutes / 60) : fmt::format("{}d", minutes / 1440);
}

std::string silence_text(const Silence& silence) {
  return fmt::format("until {} by {}: {}", to_utc_text(silence.until), silence.remark.by,
                     silence.remark.reason);
}

std::string message_with_standing(const Todo& todo) {
  const std::string& message = todo.fault.finding.message;
  if (todo.silence) return fmt::format("(silenced {}) {}", silence_text(*todo.silence), message);
  if (todo.is_open()) return message;
  return fmt::format("(cleared at {}) {}", to_utc_text(todo.fault.cleared_at), message);
}

std::string causes_text(std::span<const Todo> todos) {
  std::string text;
  for (const CommonCause& cause : causes_of(todos)) text += printable(cause.sentence()) + "\n";
  return text.empty() ? text : text + "\n";
}

}  // namespace

bool TodoFilter::passes(const Todo& todo) const {
  const Finding& finding = todo.fault.finding;
  const auto is_wanted = [this](const std::string& node) {
    return nodes.contains(short_host_name(node));
  };
  const auto is_the_switch = [this](const std::string& name) {
    return to_lower(name) == switch_name;
  };
  return (ids.empty() || std::ranges::count(ids, todo.fault.id) > 0) &&
         facts_of(finding.kind).severity >= least_severity &&
         (kinds.empty() || std::ranges::count(kinds, finding.kind) > 0) &&
         (nodes.empty() || std::ranges::any_of(todo.nodes, is_wanted)) &&
         (switch_name.empty() || is_the_switch(finding.switch_name) ||
          std::ranges::any_of(finding.cables, is_the_switch, &LostCable::peer));
}

JobLogTrouble add_jobs(std::vector<Todo>& todos, const SiteRecords& site,
                       const std::vector<SlurmJob>& live, const std::string& only_job) {
  JobQuery query{.since = INT64_MAX};
  std::vector<const FaultRecord*> faults;
  for (const Todo& todo : todos) {
    faults.push_back(&todo.fault);
    if (todo.fault.exposure == Exposure::None) continue;
    query.since = std::min(query.since, todo.fault.first_seen);
  }
  const FaultMatcher matcher(std::move(faults));
  std::set<std::size_t> met_by_the_job;
  JobLogTrouble trouble = read_site_jobs(site, query, live, [&](const JobRecord& job) {
    for (const std::size_t i : matcher.met_by(job)) {
      todos[i].add_job(job);
      if (only_job == job.name() || only_job == std::to_string(job.id)) met_by_the_job.insert(i);
    }
  });
  if (only_job.empty()) return trouble;
  std::vector<Todo> met;
  met.reserve(met_by_the_job.size());
  for (const std::size_t i : met_by_the_job) met.push_back(std::move(todos[i]));
  todos = std::move(met);
  return trouble;
}

std::string todo_table(std::span<const Todo> todos, std::int64_t now) {
  constexpr std::size_t kWidestHosts = 16;
  TextRows rows{{"KIND", "SEVERITY", "ID", "AGE", "NODES", "JOBS", "FAULT AND REPAIR"}};
  for (const Todo& todo : todos) {
    const FaultRecord& fault = todo.fault;
    rows.push_back({to_string(fault.finding.kind), severity_word(todo), fault.id,
                    age_text(fault.first_seen, now),
                    fault.hosts.size() <= kWidestHosts || todo.nodes.size() == 1
                        ? fault.hosts
                        : fmt::format("({})", todo.nodes.size()),
                    some_jobs(todo, 3), message_with_standing(todo)});
  }
  return causes_text(todos) + render_table(rows);
}

std::string todo_rows(std::span<const Todo> todos) {
  TextRows rows{{}};
  for (const Todo& todo : todos) {
    rows.push_back({to_string(todo.fault.finding.kind), message_with_standing(todo)});
  }
  return render_table(rows, false);
}

std::string todo_details(const RailMap& map, std::span<const Todo> todos) {
  std::string text = causes_text(todos);
  const auto row = [&text](std::string_view label, const std::string& value) {
    if (!value.empty()) text += fmt::format("  {:12}{}\n", label, printable(value));
  };
  const auto when = [](std::int64_t time) { return time == 0 ? "" : to_utc_text(time); };
  for (const Todo& todo : todos) {
    const Finding& finding = todo.fault.finding;
    text += fmt::format("{}{} {} ({})\n", &todo == todos.data() ? "" : "\n", todo.fault.id,
                        to_string(finding.kind), severity_word(todo));
    row("Fault", finding.message);
    for (const LostCable& cable : finding.cables) row("Cable", cable_text(map, finding, cable));
    row("Cause", todo.cause);
    row("First seen", when(todo.fault.first_seen));
    row("Cleared", when(todo.fault.cleared_at));
    row("Silenced", todo.silence ? silence_text(*todo.silence) : "");
    row("Nodes", todo.fault.hosts);
    row("Jobs", some_jobs(todo, SIZE_MAX));
    row("Running", fmt::to_string(fmt::join(todo.running_jobs, ",")));
  }
  return text;
}

Json::Value fault_json(const FaultRecord& fault) {
  const auto when = [](std::int64_t time) { return time == 0 ? Json::Value() : Json::Value(time); };
  Json::Value json = finding_json(fault.finding);
  json["id"] = fault.id;
  json["first_seen"] = when(fault.first_seen);
  json["cleared_at"] = when(fault.cleared_at);
  return json;
}

Json::Value todo_json(std::span<const Todo> todos) {
  Json::Value root;
  root["findings"] = Json::arrayValue;
  for (const Todo& todo : todos) {
    const char* list = todo.silence ? "silenced" : "cleared";
    Json::Value& entry = root[todo.is_open() ? "findings" : list].append(fault_json(todo.fault));
    entry["nodes"] = json_list(todo.nodes);
    entry["jobs"] = json_list(jobs_of(todo));
    entry["running_jobs"] = json_list(todo.running_jobs);
    entry["job_count"] = Json::UInt64{todo.job_count};
    if (!todo.cause.empty()) entry["cause"] = todo.cause;
    if (!todo.silence) continue;
    entry["until"] = todo.silence->until;
    entry["reason"] = todo.silence->remark.reason;
    entry["by"] = todo.silence->remark.by;
  }
  for (const CommonCause& cause : causes_of(todos)) {
    Json::Value& entry = root["causes"].append(Json::objectValue);
    entry["switch"] = cause.switch_name;
    entry["switches"] = json_list(cause.switches);
    entry["message"] = cause.sentence();
  }
  return root;
}

}  // namespace railyard
