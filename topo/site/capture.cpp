#include "topo/site/capture.h"

#include <fmt/format.h>

#include <filesystem>
#include <map>

#include "topo/base/file.h"
#include "topo/base/hostlist.h"
#include "topo/json/json.h"
#include "topo/source/ib/dump.h"
#include "topo/store/inventory_json.h"

namespace railyard {
namespace {

constexpr int kCaptureVersion = 1;

// Only the keys that change inference; the others may hold a site's paths and variables.
std::string settings_text(const InferSettings& settings) {
  std::string text = "# The keys that affect discovery.\n";
  const auto add = [&text](std::string_view key, const std::vector<std::string>& names) {
    if (!names.empty()) text += fmt::format("{}={}\n", key, fmt::join(names, ","));
  };
  add("ComputeHcas", settings.compute_hcas);
  add("IgnoreHcas", settings.ignore_hcas);
  add("IgnoreNodes", settings.ignore_nodes);
  add("IgnoreSwitches", settings.ignore_switches);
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

}  // namespace

std::string save_capture(const Capture& capture, const std::string& folder, bool anonymous) {
  std::filesystem::create_directories(folder);
  std::string replay = "SLURM_CONF=./slurm.conf railyard discover";
  if (!capture.fabric.devices.empty()) {
    write_file_atomically(folder + "/fabric.ibnd", to_dump_text(capture.fabric));
    replay += " --from fabric.ibnd";
  }
  if (!capture.tables.empty()) {
    save_lldp_tables(folder + "/lldp", capture.tables);
    replay += " --lldp lldp";
  }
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
  replay += " -o map.json";
  Json::Value manifest;
  manifest["format"] = "railyard-capture";
  manifest["version"] = kCaptureVersion;
  manifest["anonymized"] = anonymous;
  manifest["replay"] = replay;
  write_file_atomically(folder + "/capture.json", to_json_text(manifest));
  return replay;
}

}  // namespace railyard
