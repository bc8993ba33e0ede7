#include <fmt/core.h>

#include <memory>

#include "daemon/common/map_option.h"
#include "daemon/railyard/commands.h"
#include "daemon/railyard/views/show_views.h"
#include "topo/base/error.h"
#include "topo/json/json.h"

namespace railyard {
namespace {

struct ShowOptions {
  MapOption map;
  std::optional<std::string> nodes;
  std::optional<std::string> job;
  std::string color = "auto";
  bool json = false;
  bool no_header = false;
  bool no_slurm = false;
};

std::string shown_text(const ShowOptions& options) {
  if (options.job && (options.nodes || options.no_slurm)) {
    throw InputError("--job goes with neither --nodes nor --no-slurm");
  }
  const RailMap map = options.map.load();
  const TableStyle style{.header = !options.no_header, .color = wants_color(options.color)};
  if (options.job) {
    SlurmJob job = require_job(*options.job);
    const MappedJob mapped = JobMapper(map, slurm_nodes()).map_job(std::move(job));
    return options.json ? to_json_text(job_json(map, mapped)) : job_text(map, mapped, style);
  }
  const std::optional<Activity> activity = options.no_slurm ? std::nullopt : ask_activity(map);
  if (options.nodes) {
    const std::vector<NodeId> nodes = require_nodes(map, *options.nodes);
    return options.json ? to_json_text(nodes_json(map, nodes, activity))
                        : nodes_text(map, nodes, activity, style);
  }
  return options.json ? to_json_text(overview_json(map, activity))
                      : overview_text(map, activity, style);
}

}  // namespace

void add_show_command(Command& program) {
  const auto options = std::make_shared<ShowOptions>();
  Command command = program.subcommand("show", "Show groups by rails, or some nodes, or a job");
  options->map.add_to(command);
  command.option("-n,--nodes", options->nodes, "Show every port of these nodes")
      .value_name("HOSTLIST");
  command.option("-j,--job", options->job, "Show this job's groups, GPUs and rails")
      .value_name("JOBID");
  command.flag("--json", options->json, "Print JSON");
  command.flag("-h,--noheader", options->no_header, "Print only the table's rows");
  command.flag("--no-slurm", options->no_slurm, "Do not ask Slurm for free nodes and jobs");
  command.option("--color", options->color, "When to color the table (auto)")
      .one_of({"auto", "always", "never"});
  command.action([options] {
    fmt::print("{}", shown_text(*options));
    return ExitStatus::Fine;
  });
}

}  // namespace railyard
