#include "topo/format/export.h"

#include <memory>

#include "daemon/cli/map_option.h"
#include "daemon/railyard/views/views.h"
#include "topo/format/file.h"
#include "topo/model/error.h"
#include "topo/model/hostlist.h"

namespace railyard {
namespace {

struct ExportOptions {
  MapOption map;
  std::string format;
  std::string output = "-";
  std::optional<std::string> nodes;
};

std::string exported_text(const ExportOptions& options) {
  const std::string& format = options.format;
  const std::vector<std::string> nodes = expand_hostlist(options.nodes.value_or(""));
  if (options.nodes && nodes.empty()) throw InputError("--nodes: the host list is empty");
  const RailMap map = options.map.load();
  if (format == "tree") return to_tree_conf(map, nodes);
  if (format == "block") return to_block_conf(map, nodes);
  if (format == "yaml") return to_topology_yaml(map, nodes);
  if (options.nodes) throw InputError("--nodes is for the formats tree, block and yaml");
  return format == "dot" ? to_dot(map) : to_prometheus(map);
}

}  // namespace

void add_export_command(Command& program) {
  const auto options = std::make_shared<ExportOptions>();
  Command command = program.subcommand("export", "Write the map for Slurm or another program");
  options->map.add_to(command);
  command.option("--format", options->format, "The form to write")
      .one_of({"tree", "block", "yaml", "dot", "prometheus"})
      .required();
  command.option("-o,--output", options->output, "Replace this file atomically instead of printing")
      .value_name("FILE");
  command
      .option("--nodes", options->nodes,
              "All of Slurm's nodes; those outside the map get a group of their own")
      .value_name("HOSTLIST");
  command.action([options] {
    write_file_atomically(options->output, exported_text(*options));
    return ExitStatus::Fine;
  });
}

}  // namespace railyard
