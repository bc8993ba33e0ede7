#include "daemon/common/export.h"

#include <algorithm>
#include <ctime>

#include "daemon/railyard/commands.h"
#include "daemon/railyard/pages/page.h"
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

std::vector<SlurmJob> jobs_to_draw(const RailMap& map, const ExportOptions& options) {
  std::vector<SlurmJob> jobs;
  for (const std::string& id : options.jobs) {
    if (id == "all") {
      require_slurm();
      for (SlurmJob& job : slurm_jobs()) {
        if (job.state == "RUNNING") jobs.push_back(std::move(job));
      }
    } else {
      jobs.push_back(require_job(id));
    }
  }
  for (const std::string& hostlist : options.placements) {
    SlurmJob& job =
        jobs.emplace_back(SlurmJob{.name = compress_hostlist(expand_hostlist(hostlist))});
    for (const NodeId id : require_nodes(map, hostlist)) job.nodes.push_back({map.at(id).name});
  }
  return jobs;
}

std::string exported_page(const ExportOptions& options) {
  const MarkedMap site = options.map.load_marked();
  std::vector<ListedFinding> findings = list_findings(
      site.map, faults_or_warning(site.records, &site.map), site.marks, std::time(nullptr));
  std::ranges::stable_sort(findings, std::greater(), &ListedFinding::is_open);
  FabricLoad load;
  try {
    load = read_load(site.records.state_dir);
  } catch (const InputError& error) {
    print_warning(std::string("the links' load is left out: ") + error.what());
  }
  return to_html(site.map, findings, map_jobs(site.map, jobs_to_draw(site.map, options)), load);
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

ExitStatus run_export(const ExportOptions& options) {
  write_file_atomically(options.output, exported_text(options));
  return ExitStatus::Fine;
}

}  // namespace

void add_export_command(Command& program) {
  Command command = program.subcommand("export", "Write the map for Slurm or another program");
  ExportOptions& options = command.runs(run_export);
  options.map.add_to(command);
  command.option("--format", options.format, "The form to write")
      .one_of({"tree", "block", "yaml", "dot", "html", "prometheus"})
      .required();
  command.option("-o,--output FILE", options.output,
                 "Replace this file atomically instead of printing");
  command.option("--nodes HOSTLIST", options.nodes,
                 "All of Slurm's nodes; those outside the map get a group of their own");
  command.flag("--one-root", options.one_root, "tree: let jobs span the islands of the fabric");
  command.option("-j,--job JOBID|all", options.jobs,
                 "html: draw this job, or all running jobs; repeatable");
  command.option("--placement HOSTLIST", options.placements,
                 "html: draw these nodes as a job; repeatable");
}

}  // namespace railyard
