#include "daemon/common/export.h"
#include "topo/slurm/topology_export.h"

#include <fmt/core.h>

#include <algorithm>
#include <ctime>
#include <memory>

#include "daemon/common/map_option.h"
#include "daemon/railyard/commands.h"
#include "daemon/railyard/history/options.h"
#include "daemon/railyard/pages/page.h"
#include "daemon/railyard/views/activity.h"
#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/hostlist.h"

namespace railyard {
namespace {

struct ExportOptions {
  MapOption map;
  std::string format;
  std::string output = "-";
  std::optional<std::string> nodes;
  bool one_root = false;
  std::vector<std::string> jobs;
  std::vector<std::string> placements;
};

DrawnJob drawing_of(const std::string& title, const MappedJob& mapped) {
  const bool placed = !mapped.placement.nodes.empty();
  return {title, placed ? cost_summary(mapped) : "It has no node in this map.",
          mapped.placement.nodes, mapped.rails};
}

std::vector<SlurmJob> jobs_named(const std::string& id) {
  if (id != "all") return {require_job(id)};
  require_slurm();
  return slurm_running_jobs();
}

std::vector<DrawnJob> jobs_to_draw(const RailMap& map, const ExportOptions& options) {
  if (options.jobs.empty() && options.placements.empty()) return {};
  std::vector<SlurmJob> jobs;
  for (const std::string& id : options.jobs) {
    for (SlurmJob& job : jobs_named(id)) jobs.push_back(std::move(job));
  }
  JobMapper mapper(map, jobs.empty() ? std::vector<SlurmNode>() : slurm_nodes());
  std::vector<DrawnJob> drawn;
  for (SlurmJob& job : jobs) {
    const std::string title = fmt::format("Job {}: {}", job.id, job.name);
    drawn.push_back(drawing_of(title, mapper.map_job(std::move(job))));
  }
  for (const std::string& hostlist : options.placements) {
    SlurmJob job;
    for (const NodeId id : require_nodes(map, hostlist)) job.nodes.push_back({map.at(id).name});
    const std::string title = compress_hostlist(expand_hostlist(hostlist));
    drawn.push_back(drawing_of(title, mapper.map_job(std::move(job))));
  }
  return drawn;
}

std::string exported_page(const ExportOptions& options) {
  const MarkedMap site = options.map.load_marked();
  std::vector<Todo> todos = todos_of(site.map, faults_or_warning(site.records, &site.map),
                                     site.marks, std::time(nullptr));
  std::ranges::stable_sort(todos, std::greater(), &Todo::is_open);
  return to_html(site.map, todos, jobs_to_draw(site.map, options));
}

std::string exported_text(const ExportOptions& options) {
  const std::string& format = options.format;
  if (options.nodes && format != "tree" && format != "block" && format != "yaml") {
    throw InputError("--nodes is for the formats tree, block and yaml");
  }
  if (options.one_root && format != "tree") throw InputError("--one-root is for the format tree");
  if (format != "html" && !(options.jobs.empty() && options.placements.empty())) {
    throw InputError("--job and --placement are for the format html");
  }
  const std::vector<std::string> nodes = expand_hostlist(options.nodes.value_or(""));
  if (options.nodes && nodes.empty()) throw InputError("--nodes: the host list is empty");
  if (format == "html") return exported_page(options);
  const RailMap map = options.map.load();
  if (format == "tree") return to_tree_conf(map, nodes, options.one_root);
  if (format == "block") return to_block_conf(map, nodes);
  if (format == "yaml") return to_topology_yaml(map, nodes);
  return format == "dot" ? to_dot(map) : to_prometheus(map);
}

}  // namespace

void add_export_command(Command& program) {
  const auto options = std::make_shared<ExportOptions>();
  Command command = program.subcommand("export", "Write the map for Slurm or another program");
  options->map.add_to(command);
  command.option("--format", options->format, "The form to write")
      .one_of({"tree", "block", "yaml", "dot", "html", "prometheus"})
      .required();
  command.option("-o,--output", options->output, "Replace this file atomically instead of printing")
      .value_name("FILE");
  command
      .option("--nodes", options->nodes,
              "All of Slurm's nodes; those outside the map get a group of their own")
      .value_name("HOSTLIST");
  command.flag("--one-root", options->one_root, "tree: let jobs span the islands of the fabric");
  command.option("-j,--job", options->jobs, "html: draw this job, or all running jobs; repeatable")
      .value_name("JOBID|all");
  command.option("--placement", options->placements, "html: draw these nodes as a job; repeatable")
      .value_name("HOSTLIST");
  command.action([options] {
    write_file_atomically(options->output, exported_text(*options));
    return ExitStatus::Fine;
  });
}

}  // namespace railyard
