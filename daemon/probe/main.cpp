#include <fmt/core.h>

#include "daemon/probe/run.h"
#include "topo/base/error.h"
#include "topo/config/config.h"

namespace railyard {
namespace {

// A fault in the site's file is no reason to leave a job untested.
ProbeOptions site_defaults() try {
  const ProbeSettings site = load_config(config_path_beside(default_slurm_conf())).probe;
  return {.deadline_seconds = static_cast<double>(site.deadline_seconds), .slow = site.slow};
} catch (const InputError& error) {
  fmt::print(stderr, "railyard-probe: using the default settings: {}\n", error.what());
  return {};
}

void define(Command& command, ProbeOptions& options) {
  command.flag("--local", options.local,
               "Test this node's ports against each other, without Slurm");
  command.flag("--json", options.json, "Print JSON");
  command.option("--hca", options.hcas, "Test these, such as mlx5_0,mlx5_1:2 (default: the job's)")
      .value_name("LIST");
  command.option("--port", options.ports, "Test this port of one node; may be repeated")
      .value_name("NODE,RAIL,HCA[:PORT][,GUID]");
  command.option("--deadline", options.deadline_seconds, "Stop by then (default: ProbeDeadline)")
      .value_name("SECONDS")
      .range(0.1, 86400 * 365);
  command.option("--seconds", options.stream_seconds, "Stream for so long each way (default: 0.2)")
      .value_name("SECONDS")
      .range(0.01, 600);
  command
      .option("--peer-share", options.slow.peer_share,
              "Slow is below this share of the peers' bandwidth (default: ProbePeerShare)")
      .value_name("SHARE")
      .range(0, 1);
  command
      .option("--link-share", options.slow.link_share,
              "Slow is below this share of the link's rate (default: ProbeLinkShare)")
      .value_name("SHARE")
      .range(0, 1);
  command.option("--link-rate", options.link_gbps, "Take this for every link's rate")
      .value_name("GBPS")
      .range(0, 1e6);
  command
      .option("--gid-index", options.gid_index,
              "The GID of RoCE ports (default: the one that NCCL's settings choose)")
      .value_name("INDEX");
  command
      .option("--retest", options.retest,
              "Ask railyardd to retest the suspect nodes (auto, the default), all, or none")
      .one_of({"auto", "always", "never"});
  command.flag("--before-script", options.before_script,
               "Act as for --rails-probe: report on standard error only");
  command
      .option("--max-requeues", options.max_requeues,
              "With --before-script, requeue the job away from bad nodes up to so often")
      .value_name("COUNT");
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
