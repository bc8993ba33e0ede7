#include "topo/sim/replay.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <map>
#include <set>

#include "daemon/railyard/commands.h"
#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/strings.h"
#include "topo/config/config.h"
#include "topo/sim/replay_report.h"
#include "topo/sim/trace.h"
#include "topo/source/listing/listing.h"

namespace railyard {
namespace {

struct ReplayCommand {
  MapOption map;
  std::string trace;
  SpellingOptions spelling;
  std::vector<Policy> policies;
  WorkloadOptions workload;
  /// Without the policy, and what comes from the members below.
  ReplayOptions replay;
  /// By their keys, the values that replace railyard.conf's.
  std::map<std::string_view, std::string> settings;
  std::uint32_t window_minutes = replay.window / 60;
  std::uint32_t switch_wait = replay.switch_wait;
  std::optional<Routing> routing;
  std::optional<std::string> topology;
  bool rank_order = false;
  std::optional<std::string> output;
  bool json = false;
  bool quiet = false;
};

/// On a terminal, one line that is rewritten. Elsewhere, a line every few seconds.
std::vector<JobOutcome> replay_with_progress(const RailMap& map, std::span<const ReplayJob> jobs,
                                             const ReplayOptions& options) {
  using namespace std::chrono_literals;
  const auto show = [&](std::size_t done, char end) {
    fmt::print(stderr, "{}: {} of {} jobs ({}%){}", kPolicyNames.at(index_of(options.policy)), done,
               jobs.size(), 100 * done / jobs.size(), end);
  };
  const bool terminal = isatty(STDERR_FILENO) != 0;
  auto shown = std::chrono::steady_clock::now();
  std::vector<JobOutcome> outcomes = replay(map, jobs, options, [&](std::size_t done) {
    const auto now = std::chrono::steady_clock::now();
    if (now - shown < (terminal ? 200ms : 5000ms)) return;
    shown = now;
    show(done, terminal ? '\r' : '\n');
  });
  show(jobs.size(), '\n');
  return outcomes;
}

void add_policies(std::vector<Policy>& policies, const std::string& list) {
  for (const std::string_view word : split(list, ", ")) {
    const auto policy =
        static_cast<Policy>(match_word(word, {kPolicyNames.begin(), kPolicyNames.end()}));
    if (std::ranges::count(policies, policy) == 0) policies.push_back(policy);
  }
}

void set_key(PlaceSettings& settings, std::string_view name, const std::string& value) {
  const std::vector<ConfigKey> keys = config_keys(settings);
  std::ranges::find(keys, name, &ConfigKey::name)->set(value);
}

/// The site's settings, where it has any, under those of the command line.
ReplayOptions options_of(const ReplayCommand& command) {
  const Config site = load_site_config();
  ReplayOptions options = command.replay;
  options.settings = site.place;
  for (const auto& [name, value] : command.settings) set_key(options.settings, name, value);
  options.settings.rank_order |= command.rank_order;
  options.window = Seconds{60} * command.window_minutes;
  options.switch_wait = command.switch_wait;
  options.routing = command.routing.value_or(site.routing);
  return options;
}

void check_output(const ReplayCommand& command) {
  if (!command.output) return;
  for (const std::string& path :
       {command.trace, command.map.path(), command.topology.value_or("")}) {
    std::error_code absent;
    if (stamp_of(path).regular && std::filesystem::equivalent(path, *command.output, absent)) {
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

void warn_of_mixed_nodes(std::span<const NodeState> nodes) {
  std::set<std::uint32_t> counts;
  for (const NodeState& node : nodes) counts.insert(node.gpu_count);
  counts.erase(0);
  if (counts.size() < 2) return;
  print_warning(fmt::format(
      "warning: the map has nodes with {} GPUs, and a replay knows no partitions, so a job may get "
      "another "
      "type of node than it had; replay each partition's jobs on a map from 'discover --nodes'",
      fmt::join(counts, " and ")));
}

ExitStatus run_replay(const ReplayCommand& command) {
  const std::vector usual{Policy::TreeModel, Policy::BlockModel, Policy::Now, Policy::Auto};
  ReplayOptions options = options_of(command);
  check_output(command);
  const RailMap map = command.map.load();
  if (command.topology) options.stock_leaves = load_stock_leaves(*command.topology, map);
  const std::string label = file_label(command.trace);
  const Trace trace = parse_trace(read_typed_file(command.trace), label, command.spelling);
  for (const std::string& note : trace.notes) print_warning(fmt::format("{}: {}", label, note));
  const std::vector<NodeState> nodes = idle_nodes(map, options.node_gpus);
  warn_of_mixed_nodes(nodes);
  const std::vector<ReplayJob> jobs = make_workload(trace.jobs, command.workload, total_gpus(nodes),
                                                    usual_node_gpus(map, options.node_gpus));
  if (jobs.empty()) {
    throw InputError(fmt::format("--shortest and --skip leave none of the {} jobs of {}",
                                 trace.jobs.size(), label));
  }

  ReplayReport report{map, trace, jobs, options.node_gpus};
  std::string rows(kJobRowsHeader);
  for (const Policy policy : command.policies.empty() ? usual : command.policies) {
    options.policy = policy;
    const std::vector<JobOutcome> outcomes =
        command.quiet ? replay(map, jobs, options) : replay_with_progress(map, jobs, options);
    report.add(policy, outcomes);
    if (command.output) rows += to_job_rows(map, policy, jobs, outcomes);
  }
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
  const auto order_named = [](const std::string& word) {
    return word == "day-first" ? DateOrder::DayFirst : DateOrder::MonthFirst;
  };
  const auto sign_named = [](const std::string& word) { return word == "point" ? '.' : ','; };
  const auto replacing = [&given](std::string_view key) {
    return [&given, key](const std::string& value) {
      // A bad value is refused here, where the error names the option.
      set_key(given.replay.settings, key, given.settings[key] = value);
    };
  };
  command
      .option("TRACE FILE", given.trace, "CSV with submit, duration and gpus, or `sacct -P` output")
      .required();
  command
      .parsed("--date-order", given.spelling.date_order, order_named,
              "For a trace whose dates, as 01/02/2026, do not show it")
      .one_of({"day-first", "month-first"});
  command
      .parsed("--decimal", given.spelling.decimal, sign_named,
              "For a trace whose numbers, as 3,600, do not show it")
      .one_of({"point", "comma"});
  given.map.add_to(command);
  command.repeated(
      "--policy LIST", std::bind_front(add_policies, std::ref(given.policies)),
      "Of tree-model, block-model, now and auto (the default), switches-model and strict");
  add_workload_options(command, given.workload);
  add_node_gpus_option(command, given.replay.node_gpus);
  command.option("--depth", given.replay.depth, "Queued jobs to try after each event (default: 30)")
      .range(1, 1e6);
  command.option("--max-wait TIME", replacing("MaxWait"),
                 "In place of railyard.conf's MaxWait, such as 2h");
  command.option("--wait-factor N", replacing("WaitFactor"),
                 "In place of railyard.conf's WaitFactor");
  command.option("--max-idle-percent N", replacing("MaxIdlePercent"),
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
  command.flag("--fixed-durations", given.replay.fixed_durations,
               "A job's slowdown does not lengthen it");
  command.flag("--rails-order", given.rank_order, "Railyard's policies number tasks in rank order");
  command.option("-o,--output FILE", given.output, "Write each job's start, nodes and GPUs as CSV");
  command.flag("--json", given.json, "Print JSON");
  command.flag("-q,--quiet", given.quiet, "Show no progress");
}

}  // namespace railyard
