#include "topo/sim/replay.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <memory>

#include "daemon/common/map_option.h"
#include "daemon/railyard/commands.h"
#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/strings.h"
#include "topo/config/config.h"
#include "topo/sim/place_input.h"
#include "topo/sim/replay_report.h"
#include "topo/sim/trace.h"
#include "topo/source/listing/listing.h"

namespace railyard {
namespace {

struct ReplayCommand {
  MapOption map;
  std::string trace;
  std::string date_order;
  std::string decimal;
  std::vector<std::string> policies;
  WorkloadOptions workload;
  std::uint32_t node_gpus = 0;
  std::uint32_t depth = ReplayOptions{}.depth;
  std::optional<std::string> max_wait;
  std::optional<std::string> wait_factor;
  std::optional<std::string> max_idle_percent;
  std::uint32_t window_minutes = ReplayOptions{}.window / 60;
  std::optional<std::string> output;
  std::uint32_t switch_wait = ReplayOptions{}.switch_wait;
  std::string routing;
  std::optional<std::string> topology;
  bool fixed_durations = false;
  bool rank_order = false;
  bool json = false;
  bool quiet = false;
};

/// On a terminal, one line that is rewritten. Elsewhere, a line every few seconds.
class ProgressLine {
 public:
  ProgressLine(Policy policy, std::size_t jobs) : policy_(policy), jobs_(jobs) {}

  void update(std::size_t done) {
    using namespace std::chrono_literals;
    const auto now = std::chrono::steady_clock::now();
    if (now - shown_ < (terminal_ ? 200ms : 5000ms)) return;
    shown_ = now;
    show(done, terminal_ ? '\r' : '\n');
  }
  void finish() const { show(jobs_, '\n'); }

 private:
  void show(std::size_t done, char end) const {
    fmt::print(stderr, "{}: {} of {} jobs ({}%){}", kPolicyNames.at(index_of(policy_)), done, jobs_,
               100 * done / jobs_, end);
  }

  Policy policy_;
  std::size_t jobs_;
  bool terminal_ = isatty(STDERR_FILENO) != 0;
  std::chrono::steady_clock::time_point shown_ = std::chrono::steady_clock::now();
};

std::vector<Policy> policies_of(const ReplayCommand& command) try {
  std::vector<Policy> policies;
  for (const std::string& list : command.policies) {
    for (const std::string_view word : split(list, ", ")) {
      const auto policy =
          static_cast<Policy>(match_word(word, {kPolicyNames.begin(), kPolicyNames.end()}));
      if (std::count(policies.begin(), policies.end(), policy) == 0) policies.push_back(policy);
    }
  }
  if (policies.empty()) return {Policy::TreeModel, Policy::BlockModel, Policy::Now, Policy::Auto};
  return policies;
} catch (const InputError& error) {
  throw InputError(fmt::format("--policy: {}", error.what()));
}

/// The site's settings, where it has any, under those of the command line.
ReplayOptions options_of(const ReplayCommand& command) {
  const Config site = load_config(config_path_beside(default_slurm_conf()));
  PlaceSettings settings = site.place;
  const auto set = [&](std::string_view option, std::string_view name,
                       const std::optional<std::string>& value) {
    try {
      for (const ConfigKey& key : config_keys(settings)) {
        if (value && key.name == name) key.set(*value);
      }
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}: {}", option, error.what()));
    }
  };
  set("--max-wait", "MaxWait", command.max_wait);
  set("--wait-factor", "WaitFactor", command.wait_factor);
  set("--max-idle-percent", "MaxIdlePercent", command.max_idle_percent);
  settings.rank_order = settings.rank_order || command.rank_order;
  return {.settings = settings,
          .node_gpus = command.node_gpus,
          .depth = command.depth,
          .window = Seconds{60} * command.window_minutes,
          .switch_wait = command.switch_wait,
          .routing = routing_named(command.routing).value_or(site.routing),
          .fixed_durations = command.fixed_durations};
}

void check_output(const ReplayCommand& command) {
  struct stat output {};
  if (!command.output || stat(command.output->c_str(), &output) != 0) return;
  for (const std::string& path :
       {command.trace, command.map.path(), command.topology.value_or("")}) {
    struct stat input {};
    if (stat(path.c_str(), &input) == 0 && S_ISREG(input.st_mode) &&
        input.st_dev == output.st_dev && input.st_ino == output.st_ino) {
      throw InputError(fmt::format("--output would replace {}; give another file", path));
    }
  }
}

/// Of the nodes that the map has.
std::vector<StockLeaf> load_stock_leaves(const std::string& path, const RailMap& map) {
  const NodeIndex index(map);
  std::vector<StockLeaf> leaves;
  std::set<NodeId> listed;
  for (const TopologyLeaf& leaf : load_topology_leaves(path)) {
    StockLeaf own{.pod = leaf.pod};
    for (const std::string& name : leaf.nodes) {
      const std::optional<NodeId> node = index.find(name);
      if (node && listed.insert(*node).second) own.nodes.push_back(*node);
    }
    if (!own.nodes.empty()) leaves.push_back(std::move(own));
  }
  if (leaves.empty()) throw InputError(file_label(path) + ": it has none of the map's nodes");
  if (listed.size() < map.nodes.size()) {
    print_warning(
        fmt::format("{} lacks {} of the map's nodes, which the models of stock Slurm leave idle",
                    file_label(path), map.nodes.size() - listed.size()));
  }
  return leaves;
}

Trace load_trace(const ReplayCommand& command) {
  SpellingOptions spelling;
  if (!command.decimal.empty()) spelling.decimal = command.decimal == "point" ? '.' : ',';
  if (!command.date_order.empty()) {
    spelling.date_order =
        command.date_order == "day-first" ? DateOrder::DayFirst : DateOrder::MonthFirst;
  }
  const std::string label = file_label(command.trace);
  Trace trace = parse_trace(read_typed_file(command.trace), label, spelling);
  for (const std::string& note : trace.notes) fmt::print(stderr, "railyard: {}: {}\n", label, note);
  return trace;
}

ExitStatus run_replay(const ReplayCommand& command) {
  const std::vector<Policy> policies = policies_of(command);
  ReplayOptions options = options_of(command);
  check_output(command);
  const RailMap map = command.map.load();
  if (command.topology) options.stock_leaves = load_stock_leaves(*command.topology, map);
  const Trace trace = load_trace(command);
  if (const std::string warning = mixed_nodes_warning(map, command.node_gpus); !warning.empty()) {
    fmt::print(stderr, "railyard: warning: {}\n", warning);
  }
  const std::uint32_t gpus = usual_node_gpus(map, command.node_gpus);
  const std::vector<ReplayJob> jobs = make_workload(
      trace.jobs, command.workload, total_gpus(idle_nodes(map, command.node_gpus)), gpus);
  if (jobs.empty()) {
    throw InputError(fmt::format("--shortest and --skip leave none of the {} jobs of {}",
                                 trace.jobs.size(), file_label(command.trace)));
  }

  ReplayReport report{jobs.size(), trace.without_gpus, trace.never_ran, map.nodes.size(), gpus};
  report.real = score_real_placements(map, jobs, command.node_gpus);
  std::string rows(kJobRowsHeader);
  std::vector<JobOutcome> baseline;
  for (const Policy policy : policies) {
    ProgressLine progress(policy, jobs.size());
    options.policy = policy;
    const std::vector<JobOutcome> outcomes = replay(map, jobs, options, [&](std::size_t done) {
      if (!command.quiet) progress.update(done);
    });
    if (!command.quiet) progress.finish();
    if (baseline.empty()) baseline = outcomes;
    report.results.push_back({policy, summarize(map, jobs, outcomes, command.node_gpus),
                              delays_of(jobs, outcomes, baseline),
                              gain_of(jobs, outcomes, baseline)});
    if (command.output) rows += to_job_rows(map, policy, jobs, outcomes);
  }
  // A few long jobs may run on for weeks after the last submission, which would thin out the
  // monthly gain. A burst of jobs takes as long as the cluster needs for them.
  const double all_gpus = total_gpus(idle_nodes(map, command.node_gpus));
  report.span = std::max(jobs.back().submit,
                         report.results.front().gain.gpu_hours * kSecondsInHour / all_gpus);
  View view({.json = command.json});
  show_report(view, report);
  // The report comes first, so that a file that cannot be written does not cost the whole run.
  std::FILE* stream = command.output == "-" ? stderr : stdout;
  fmt::print(stream, "{}", view.output());
  if (command.output) write_file_atomically(*command.output, rows);
  return ExitStatus::Fine;
}

void add_workload_options(Command& command, WorkloadOptions& workload) {
  command.option("--shortest", workload.shortest, "Drop jobs shorter than so many seconds")
      .range(0, 1e12);
  command.option("--skip", workload.skip, "Then pass over so many jobs");
  command.option("--jobs", workload.jobs, "Then take so many (default: all)").range(1, 4e9);
  command.option("--load", workload.load, "Scale arrivals to offer this share of the GPUs")
      .range(0.01, 10);
  command
      .option("--spread", workload.spread,
              "Share of the jobs of a node or half a node that ask for two nodes (default: 0)")
      .range(0, 1);
}

}  // namespace

void add_replay_command(Command& program) {
  Command command = program.subcommand("replay", "Compare placement policies on a job trace");
  ReplayCommand& given = command.runs(run_replay);
  command
      .option("TRACE FILE", given.trace, "CSV with submit, duration and gpus, or `sacct -P` output")
      .required();
  command
      .option("--date-order", given.date_order,
              "For a trace whose dates, as 01/02/2026, do not show it")
      .one_of({"day-first", "month-first"});
  command.option("--decimal", given.decimal, "For a trace whose numbers, as 3,600, do not show it")
      .one_of({"point", "comma"});
  given.map.add_to(command);
  command.option(
      "--policy LIST", given.policies,
      "Of tree-model, block-model, now and auto (the default), switches-model and strict");
  add_workload_options(command, given.workload);
  add_node_gpus_option(command, given.node_gpus);
  command.option("--depth", given.depth, "Queued jobs to try after each event (default: 30)")
      .range(1, 1e6);
  command.option("--max-wait TIME", given.max_wait,
                 "In place of railyard.conf's MaxWait, such as 2h");
  command.option("--wait-factor N", given.wait_factor, "In place of railyard.conf's WaitFactor");
  command.option("--max-idle-percent N", given.max_idle_percent,
                 "In place of railyard.conf's MaxIdlePercent");
  command
      .option("--bf-window", given.window_minutes, "Slurm's bf_window, in minutes (default: 1440)")
      .range(1, 43200);
  command
      .option("--switch-wait", given.switch_wait,
              "Slurm's max_switch_wait, in seconds (default: 300)")
      .range(0, 1e9);
  command.option("--topology FILE", given.topology,
                 "The topology.conf or topology.yaml that stock Slurm goes by");
  add_routing_option(command, given.routing);
  command.flag("--fixed-durations", given.fixed_durations, "A job's slowdown does not lengthen it");
  command.flag("--rails-order", given.rank_order, "Railyard's policies number tasks in rank order");
  command.option("-o,--output FILE", given.output, "Write each job's start, nodes and GPUs as CSV");
  command.flag("--json", given.json, "Print JSON");
  command.flag("-q,--quiet", given.quiet, "Show no progress");
}

}  // namespace railyard
