#include <fmt/core.h>

#include "daemon/common/command.h"
#include "daemon/probe/probe.h"
#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/config/config.h"
#include "topo/store/probe_records.h"

namespace railyard {
namespace {

void print_report(const ProbeReport& report, const ProbeOptions& options) {
  fmt::print("{}", options.json ? probe_report_json(report) : probe_table(report));
  std::fflush(stdout);
}

ExitStatus status_of(const ProbeReport& report) {
  return passed(report) ? ExitStatus::Fine : ExitStatus::Findings;
}

// The first task speaks for all. Should it be the missing one, the second says so.
ExitStatus run_task(const ProbeOptions& options, int rank) {
  const auto speak = [&](const ProbeReport& report) {
    if (rank == 0) print_report(report, options);
    if (rank == 1 && !report.problem.empty()) say("inconclusive: " + report.problem);
  };
  const ProbeReport report = take_part(options, speak);
  speak(report);
  if (rank == 0) ask_for_retest(report, options);
  // One failed task is enough for srun, and with --kill-on-bad-exit more would cut the report off.
  return rank != 0 && report.problem.empty() ? ExitStatus::Fine : status_of(report);
}

ExitStatus run_step_of_job(const ProbeOptions& options) {
  const ProbeReport report = launch_step(options);
  if (options.before_script) {
    // Standard output belongs to the user's script.
    fmt::print(stderr, "{}", probe_summary(report, "railyard-probe: "));
    const bool bad = !bad_nodes(report).empty();
    if (bad && options.max_requeues > 0 && try_requeue(report, options.max_requeues)) {
      std::_Exit(kProbeRequeuedStatus);
    }
  } else {
    print_report(report, options);
  }
  ask_for_retest(report, options);
  if (options.before_script && !passed(report))
    say("warning: the script starts although the probe did not pass");
  return status_of(report);
}

ExitStatus run_probe(const ProbeOptions& options) {
  // Bad options are refused here, and not once on every node.
  port_wishes(options, "");
  if (options.local) return run_task(options, 0);
  if (!options.before_script && has_own_pmi()) {
    return run_task(options, parse_number<int>(variable("PMI_RANK")).value_or(0));
  }
  if (own_job_id().empty() || (!options.before_script && is_task_of_step())) {
    throw InputError(
        "run it in a batch script or an allocation, or with `srun --mpi=pmi2`; "
        "--local tests this node alone");
  }
  return run_step_of_job(options);
}

// A fault in the site's file is no reason to leave a job untested.
ProbeOptions site_defaults() try {
  const ProbeSettings site = load_site_config().probe;
  return {.deadline_seconds = static_cast<double>(site.deadline_seconds), .slow = site.slow};
} catch (const InputError& error) {
  fmt::print(stderr, "railyard-probe: using the default settings: {}\n", error.what());
  return {};
}

void define(Command& command, ProbeOptions& options) {
  command.flag("--local", options.local,
               "Test this node's ports against each other, without Slurm");
  command.flag("--json", options.json, "Print JSON");
  command.option("--hca LIST", options.hcas,
                 "Test these, such as mlx5_0,mlx5_1:2 (default: the job's)");
  command.option("--port NODE,RAIL,HCA[:PORT][,GUID]", options.ports,
                 "Test this port of one node; may be repeated");
  command
      .option("--deadline SECONDS", options.deadline_seconds,
              "Stop by then (default: ProbeDeadline)")
      .range(0.1, 86400 * 365);
  command
      .option("--seconds SECONDS", options.stream_seconds,
              "Stream for so long each way (default: 0.2)")
      .range(0.01, 600);
  command
      .option("--peer-share SHARE", options.slow.peer_share,
              "Slow is below this share of the peers' bandwidth (default: ProbePeerShare)")
      .range(0, 1);
  command
      .option("--link-share SHARE", options.slow.link_share,
              "Slow is below this share of the link's rate (default: ProbeLinkShare)")
      .range(0, 1);
  command.option("--link-rate GBPS", options.link_gbps, "Take this for every link's rate")
      .range(0, 1e6);
  command.option("--gid-index INDEX", options.gid_index,
                 "The GID of RoCE ports (default: the one that NCCL's settings choose)");
  command
      .option("--retest", options.retest,
              "Ask railyardd to retest the suspect nodes (auto, the default), all, or none")
      .one_of({"auto", "always", "never"});
  command.flag("--before-script", options.before_script,
               "Act as for --rails-probe: report on standard error only");
  command.option("--max-requeues COUNT", options.max_requeues,
                 "With --before-script, requeue the job away from bad nodes up to so often");
  command.action([&options] { return run_probe(options); });
}

}  // namespace
}  // namespace railyard

int main(int argc, char** argv) {
  railyard::ProbeOptions options = railyard::site_defaults();
  return railyard::run_program(
      "railyard-probe", "Tests a job's nodes against each other, rail by rail, with RDMA", argc,
      argv, [&](railyard::Command& command) { railyard::define(command, options); });
}
