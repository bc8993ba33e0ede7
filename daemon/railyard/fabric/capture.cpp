#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <memory>

#include "daemon/railyard/commands.h"
#include "daemon/railyard/fabric/anonymize.h"
#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/config/config.h"
#include "topo/model/inventory.h"
#include "topo/model/map_queries.h"
#include "topo/store/inventory_json.h"

namespace railyard {
namespace {

struct CaptureOptions {
  std::vector<std::string> dumps;
  std::optional<std::string> inventory;
  std::optional<std::string> names;
  std::optional<std::string> nodes;
  std::optional<std::string> lldp;
  std::string folder;
  bool anonymize = false;
};

Capture gather(const CaptureOptions& options) {
  const Config config = load_config(config_path_beside(default_slurm_conf()));
  Capture capture{.settings = config.infer};
  if (options.nodes) capture.nodes = expand_hostlist(*options.nodes);
  if (options.names) capture.names = load_names(*options.names);
  // The site's inventories describe the live fabric, but perhaps not somebody's dump.
  const bool is_live = options.dumps.empty() && !options.lldp;
  const bool site_has_some = is_live && std::filesystem::exists(config.inventory_dir());
  if (options.inventory || site_has_some) {
    std::vector<std::string> skipped;
    capture.inventories =
        load_inventories(options.inventory.value_or(config.inventory_dir()), &skipped);
    for (const std::string& cause : skipped) fmt::print(stderr, "railyard: left out {}\n", cause);
  }
  if (options.lldp) capture.tables = read_lldp_tables(*options.lldp);
  if (is_live && !config.daemon.lldp_dir.empty())
    capture.tables = load_lldp_tables(config.daemon.lldp_dir);
  const bool has_roce =
      !capture.tables.empty() || std::ranges::any_of(capture.inventories, has_ethernet_links);
  capture.fabric = read_infiniband(options.dumps, options.lldp.has_value(), has_roce);
  return capture;
}

ExitStatus run_capture(const CaptureOptions& options) {
  const std::filesystem::path folder = options.folder;
  // Older files would travel with the capture, real names and all.
  if (folder.empty() || (exists(folder) && !(is_directory(folder) && is_empty(folder)))) {
    throw InputError("'" + options.folder + "' is in use; name a new or empty folder");
  }
  const Capture capture = options.anonymize ? anonymized(gather(options)) : gather(options);
  const std::string replay = save_capture(capture, options.folder, options.anonymize);
  fmt::print("Captured {}{} and {}, with {} names. To make the map again, run in {}:\n  {}\n",
             count_of(capture.fabric.devices.size(), "device"),
             capture.tables.empty() ? "" : ", " + count_of(capture.tables.size(), "LLDP table"),
             count_of(capture.inventories.size(), "inventory file"),
             options.anonymize ? "replaced" : "the real", options.folder, replay);
  return ExitStatus::Fine;
}

}  // namespace

void add_capture_command(Command& program) {
  const auto options = std::make_shared<CaptureOptions>();
  Command command =
      program.subcommand("capture", "Save a fabric and its inventories for a bug report");
  command.option("--from", options->dumps, "A dump to take instead of the live fabric; repeatable")
      .value_name("DUMP");
  command
      .option("--inventory", options->inventory,
              "A folder of inventories (for the live fabric: those in StateDir)")
      .value_name("DIR");
  command.option("--lldp", options->lldp, "A folder of LLDP tables (for the live fabric: LldpDir)")
      .value_name("DIR");
  command.option("--names", options->names, "As for discover").value_name("FILE");
  command.option("--nodes", options->nodes, "As for discover").value_name("HOSTLIST");
  command.flag("--anonymize", options->anonymize, "Replace all names and GUIDs");
  command.option("-o,--output", options->folder, "A new or empty folder")
      .value_name("DIR")
      .required();
  command.action([options] { return run_capture(*options); });
}

}  // namespace railyard
