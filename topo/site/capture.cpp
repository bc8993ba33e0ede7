#include "topo/site/capture.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <filesystem>
#include <map>
#include <system_error>

#include "topo/base/file.h"
#include "topo/base/hostlist.h"
#include "topo/source/ib/dump.h"
#include "topo/store/codec.h"
#include "topo/store/inventory_json.h"

namespace railyard {

struct CaptureManifest {
  bool anonymized = false;
  std::string replay;
};

void visit_fields(RecordOf<CaptureManifest> auto& manifest, auto& visitor) {
  visitor.field("anonymized", manifest.anonymized);
  visitor.field("replay", manifest.replay);
}

namespace {

// Nothing reads the folder yet and no old content is at stake, so its thousands of files need no
// temporary names and no syncs.
void write_capture_file(const std::string& path, std::string_view content) {
  const OpenFile file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644));
  if (file.fd() < 0 || !write_all(file.fd(), content)) {
    throw std::system_error(errno, std::generic_category(), "cannot write " + path);
  }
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
    write_capture_file(folder + "/fabric.ibnd", to_dump_text(capture.fabric));
    replay += " --from fabric.ibnd";
  }
  if (!capture.tables.empty()) {
    std::filesystem::create_directory(folder + "/lldp");
    for (const LldpTable& table : capture.tables) {
      if (table.entries.empty()) continue;
      write_capture_file(fmt::format("{}/lldp/{}.json", folder, table.owner), to_lldp_json(table));
    }
    replay += " --lldp lldp";
  }
  write_capture_file(folder + "/railyard.conf", settings_text(capture.settings));
  if (!capture.inventories.empty()) {
    std::filesystem::create_directory(folder + "/inventory");
    for (const Inventory& inventory : capture.inventories) {
      write_capture_file(fmt::format("{}/inventory/{}.json", folder, inventory.node),
                         inventory_to_json(inventory));
    }
    replay += " --inventory inventory";
  }
  if (!capture.names.empty()) {
    write_capture_file(folder + "/names.txt", names_text(capture.names));
    replay += " --names names.txt";
  }
  if (!capture.nodes.empty()) {
    write_capture_file(folder + "/nodes.txt", compress_hostlist(capture.nodes) + "\n");
    replay += " --nodes \"$(cat nodes.txt)\"";
  }
  replay += " -o map.json";
  write_capture_file(folder + "/capture.json", to_stored_json({.name = "railyard-capture"},
                                                              CaptureManifest{anonymous, replay}));
  return replay;
}

}  // namespace railyard
