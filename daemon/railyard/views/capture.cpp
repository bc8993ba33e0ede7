#include <fmt/format.h>

#include <filesystem>
#include <map>
#include <memory>

#include "daemon/railyard/fabric/commands.h"
#include "daemon/railyard/views/views.h"
#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/hostlist.h"
#include "topo/config/config.h"
#include "topo/json/json.h"
#include "topo/model/map_queries.h"
#include "topo/site/anonymize.h"
#include "topo/source/ib/dump.h"
#include "topo/store/inventory_json.h"

namespace railyard {
namespace {

constexpr int kCaptureVersion = 1;

struct CaptureOptions {
  std::vector<std::string> dumps;
  std::optional<std::string> inventory;
  std::optional<std::string> names;
  std::optional<std::string> nodes;
  std::string folder;
  bool anonymize = false;
};

Capture gather(const CaptureOptions& options) {
  const Config config = load_config(config_path_beside(default_slurm_conf()));
  Capture capture{.settings = config.infer};
  if (options.nodes) capture.nodes = expand_hostlist(*options.nodes);
  if (options.names) capture.names = load_names(*options.names);
  // The site's inventories describe the live fabric, but perhaps not somebody's dump.
  const bool site_has_some =
      options.dumps.empty() && std::filesystem::exists(config.inventory_dir());
  if (options.inventory || site_has_some) {
    std::vector<std::string> skipped;
    capture.inventories =
        load_inventories(options.inventory.value_or(config.inventory_dir()), &skipped);
    for (const std::string& cause : skipped) fmt::print(stderr, "railyard: left out {}\n", cause);
  }
  capture.fabric = read_fabric(options.dumps);
  return capture;
}

// Only the keys that change inference; the others may hold a site's paths and variables.
std::string settings_text(const InferSettings& settings) {
  std::string text = "# The keys that affect discovery.\n";
  const auto add = [&text](std::string_view key, const std::vector<std::string>& names) {
    if (!names.empty()) text += fmt::format("{}={}\n", key, fmt::join(names, ","));
  };
  add("ComputeHcas", settings.compute_hcas);
  add("IgnoreHcas", settings.ignore_hcas);
  add("IgnoreNodes", settings.ignore_nodes);
  for (const PairingOverride& entry : settings.pairing_overrides) {
    text += fmt::format("GpuHcas={}{}{}\n", compress_hostlist(entry.nodes),
                        entry.nodes.empty() ? "" : "/", fmt::join(entry.hcas, ","));
  }
  return text;
}

std::string names_text(const GuidNames& names) {
  std::string text;
  for (const auto& [guid, name] : std::map(names.begin(), names.end())) {
    const char quote = name.find('"') == std::string::npos ? '"' : '\'';
    text += fmt::format("{0} {1}{2}{1}\n", to_string(guid), quote, name);
  }
  return text;
}

// Returns the command that makes the map again inside the folder.
std::string write_capture(const Capture& capture, const std::string& folder) {
  std::filesystem::create_directories(folder);
  std::string replay = "SLURM_CONF=./slurm.conf railyard discover --from fabric.ibnd";
  write_file_atomically(folder + "/fabric.ibnd", to_dump_text(capture.fabric));
  write_file_atomically(folder + "/railyard.conf", settings_text(capture.settings));
  for (const Inventory& inventory : capture.inventories) {
    save_inventory(folder + "/inventory", inventory);
  }
  if (!capture.inventories.empty()) replay += " --inventory inventory";
  if (!capture.names.empty()) {
    write_file_atomically(folder + "/names.txt", names_text(capture.names));
    replay += " --names names.txt";
  }
  if (!capture.nodes.empty()) {
    write_file_atomically(folder + "/nodes.txt", compress_hostlist(capture.nodes) + "\n");
    replay += " --nodes \"$(cat nodes.txt)\"";
  }
  return replay + " -o map.json";
}

ExitStatus run_capture(const CaptureOptions& options) {
  const std::filesystem::path folder = options.folder;
  // Older files would travel with the capture, real names and all.
  if (folder.empty() || (exists(folder) && !(is_directory(folder) && is_empty(folder)))) {
    throw InputError("'" + options.folder + "' is in use; name a new or empty folder");
  }
  const Capture capture = options.anonymize ? anonymized(gather(options)) : gather(options);
  Json::Value manifest;
  manifest["format"] = "railyard-capture";
  manifest["version"] = kCaptureVersion;
  manifest["anonymized"] = options.anonymize;
  manifest["replay"] = write_capture(capture, options.folder);
  write_file_atomically(options.folder + "/capture.json", to_json_text(manifest));
  fmt::print("Captured {} and {}, with {} names. To make the map again, run in {}:\n  {}\n",
             count_of(capture.fabric.devices.size(), "device"),
             count_of(capture.inventories.size(), "inventory file"),
             options.anonymize ? "replaced" : "the real", options.folder,
             manifest["replay"].asString());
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
  command.option("--names", options->names, "As for discover").value_name("FILE");
  command.option("--nodes", options->nodes, "As for discover").value_name("HOSTLIST");
  command.flag("--anonymize", options->anonymize, "Replace all names and GUIDs");
  command.option("-o,--output", options->folder, "A new or empty folder")
      .value_name("DIR")
      .required();
  command.action([options] { return run_capture(*options); });
}

}  // namespace railyard
