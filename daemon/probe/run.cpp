#include "daemon/probe/run.h"

#include <fmt/core.h>

#include <algorithm>

#include "daemon/probe/job.h"
#include "daemon/probe/roster.h"
#include "daemon/probe/session.h"
#include "daemon/probe/table.h"
#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/store/probe_records.h"

namespace railyard {
namespace {

void say(std::string_view line) { fmt::print(stderr, "railyard-probe: {}\n", printable(line)); }

void print_report(const ProbeReport& report, const ProbeOptions& options) {
  fmt::print("{}", options.json ? probe_report_json(report) : probe_table(report));
  std::fflush(stdout);
}

std::vector<std::string> nodes_to_retest(const ProbeReport& report, const ProbeOptions& options) {
  if (options.retest == "never" || own_job_id().empty()) return {};
  std::vector<std::string> nodes = suspect_nodes(report);
  if (options.retest != "always") return nodes;
  for (const PortReport& port : report.ports) {
    if (std::ranges::count(nodes, port.node) == 0) nodes.push_back(port.node);
  }
  return nodes;
}

void follow_up(const ProbeReport& report, const ProbeOptions& options) try {
  const std::vector<std::string> nodes = nodes_to_retest(report, options);
  if (nodes.empty()) return;
  const SlurmJob job = own_job();
  ask_for_retest(job, nodes, probe_requeues(job));
  say(fmt::format("asked railyardd to retest {}", compress_hostlist(nodes)));
} catch (const std::runtime_error& error) {
  say(fmt::format("could not ask for a retest: {}", error.what()));
}

// The count goes into the comment first, so that the limit holds whatever fails afterward.
bool try_requeue(const ProbeReport& report, std::uint32_t limit) try {
  const std::vector<std::string> bad = bad_nodes(report);
  const SlurmJob job = own_job();
  const std::uint32_t requeues = probe_requeues(job);
  const std::string obstacle = requeues >= limit
                                   ? fmt::format("it has reached the limit of {} requeues", limit)
                                   : requeue_obstacle(job, bad, nodes_open_to(job));
  if (!obstacle.empty()) throw std::runtime_error(obstacle);
  ask_for_retest(job, suspect_nodes(report), requeues + 1);
  say(fmt::format("requeuing the job away from {} ({} of at most {})", compress_hostlist(bad),
                  requeues + 1, limit));
  requeue_away(job, bad);
  return true;
} catch (const std::runtime_error& error) {
  say(fmt::format("the job stays where it is: {}", error.what()));
  return false;
}

// Standard output belongs to the user's script.
ExitStatus run_before_script(const ProbeOptions& options) {
  const ProbeReport report = launch_step(options);
  fmt::print(stderr, "{}", probe_summary(report, "railyard-probe: "));
  const bool bad = !bad_nodes(report).empty();
  if (bad && options.max_requeues > 0 && try_requeue(report, options.max_requeues)) {
    std::_Exit(kProbeRequeuedStatus);
  }
  follow_up(report, options);
  if (!passed(report)) say("warning: the script starts although the probe did not pass");
  return passed(report) ? ExitStatus::Fine : ExitStatus::Findings;
}

// The first task speaks for all. Should it be the missing one, the second says so.
ProbeReport run_task(const ProbeOptions& options, int rank) {
  const auto speak = [&](const ProbeReport& report) {
    if (rank == 0) print_report(report, options);
    if (rank == 1 && !report.problem.empty()) say("inconclusive: " + report.problem);
  };
  ProbeReport report;
  {
    Watchdog watchdog(options.deadline_seconds, speak);
    report = take_part(options, watchdog);
  }
  speak(report);
  if (rank == 0) follow_up(report, options);
  return report;
}

}  // namespace

ExitStatus run_probe(const ProbeOptions& options) {
  // Bad options are refused here, and not once on every node.
  port_wishes(options, "");
  ProbeReport report;
  if (options.local) {
    report = run_task(options, 0);
  } else if (!options.before_script && has_own_pmi()) {
    const int rank = parse_number<int>(variable("PMI_RANK")).value_or(0);
    report = run_task(options, rank);
    // One failed task is enough for srun, and with --kill-on-bad-exit more would cut the report
    // off.
    if (rank != 0 && report.problem.empty()) return ExitStatus::Fine;
  } else if (own_job_id().empty() || (!options.before_script && is_task_of_step())) {
    throw InputError(
        "run it in a batch script or an allocation, or with `srun --mpi=pmi2`; "
        "--local tests this node alone");
  } else if (options.before_script) {
    return run_before_script(options);
  } else {
    report = launch_step(options);
    print_report(report, options);
    follow_up(report, options);
  }
  return passed(report) ? ExitStatus::Fine : ExitStatus::Findings;
}

}  // namespace railyard
