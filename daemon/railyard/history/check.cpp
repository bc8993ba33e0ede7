#include <fmt/core.h>

#include <algorithm>
#include <ctime>
#include <memory>

#include "daemon/common/map_option.h"
#include "daemon/railyard/commands.h"
#include "daemon/railyard/history/options.h"
#include "topo/base/error.h"
#include "topo/json/json.h"
#include "topo/model/map_queries.h"

namespace railyard {
namespace {

struct CheckOptions {
  MapOption map;
  FilterOptions filter;
  std::string job;
  std::optional<std::string> since;
  bool all = false;
  bool details = false;
  bool json = false;
  bool no_header = false;
  bool no_jobs = false;
};

std::vector<Todo> chosen_todos(const CheckOptions& options, const MarkedMap& site,
                               std::int64_t now) {
  const TodoFilter filter = options.filter.filter();
  const FaultLog log = faults_or_warning(site.records, &site.map);
  std::vector<Todo> todos = todos_of(site.map, log, site.marks, now);
  if (options.all || options.since || !options.job.empty() || !filter.ids.empty()) {
    const std::int64_t since = options.since ? parse_moment("--since", *options.since, now) : 0;
    std::ranges::move(cleared_todos(log, since), std::back_inserter(todos));
  }
  std::erase_if(todos, [&filter](const Todo& todo) { return !filter.passes(todo); });
  const auto can_hurt = [](const Todo& todo) { return todo.fault.exposure != Exposure::None; };
  const bool wants_jobs = !options.no_jobs && (options.json || !options.no_header) &&
                          !site.records.history.empty() && std::ranges::any_of(todos, can_hurt);
  if (!wants_jobs && options.job.empty()) return todos;
  if (site.records.history.empty()) {
    throw InputError("--job needs the site's own map and its slurm.conf");
  }
  const JobLogTrouble trouble = add_jobs(todos, site.records, jobs_in_controller(), options.job);
  if (!trouble.problem.empty()) {
    fmt::print(stderr, "railyard: jobs that have ended are left out: {}\n", trouble.problem);
  }
  return todos;
}

std::string check_text(const CheckOptions& options, const RailMap& map, std::vector<Todo> todos,
                       std::int64_t now) {
  std::size_t hidden = 0;
  if (!options.all && options.job.empty() && options.filter.filter().ids.empty()) {
    hidden = std::erase_if(todos, [](const Todo& todo) { return todo.silence.has_value(); });
  }
  if (options.no_header) return todo_rows(todos);
  std::string text = options.details ? todo_details(map, todos) : todo_table(todos, now);
  if (todos.empty()) {
    text =
        options.filter.any() || !options.job.empty() ? "No finding matches.\n" : "No findings.\n";
  }
  if (hidden == 0) return text;
  return text + count_of(hidden, "silenced finding") + " left out; see 'railyard check --all'\n";
}

ExitStatus check_map(const CheckOptions& options) {
  const std::int64_t now = std::time(nullptr);
  const MarkedMap site = options.map.load_marked();
  const std::vector<Todo> todos = chosen_todos(options, site, now);
  fmt::print("{}", options.json ? to_json_text(todo_json(todos))
                                : check_text(options, site.map, todos, now));
  return std::ranges::any_of(todos, &Todo::is_open) ? ExitStatus::Findings : ExitStatus::Fine;
}

}  // namespace

void add_check_command(Command& program) {
  auto options = std::make_shared<CheckOptions>();
  Command command =
      program.subcommand("check", "List what to repair, worst first; exit 1 if there is anything");
  options->map.add_to(command);
  options->filter.add_to(command);
  command.option("-j,--job", options->job, "Only findings that this job met").value_name("JOBID");
  command.flag("-a,--all", options->all, "Also list silenced and cleared findings");
  command.option("--since", options->since, "Also list findings that have cleared since then")
      .value_name("TIME");
  command.flag("-l,--long", options->details, "Give all the nodes, jobs and cables of each");
  command.flag("--no-jobs", options->no_jobs, "Do not ask Slurm or read the history");
  command.flag("--json", options->json, "Print JSON");
  command.flag("--noheader", options->no_header, "Print only each finding's kind and message");
  command.action([options] { return check_map(*options); });
}

}  // namespace railyard
