#include "topo/store/controller_status.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>

#include "topo/base/file.h"
#include "topo/base/file_stamp.h"
#include "topo/json/json.h"
#include "topo/json/json_field.h"
#include "topo/model/ids.h"
#include "topo/store/job_note.h"

namespace railyard {
namespace {

constexpr int kStatusVersion = 1;

std::string mode_word(Mode mode) {
  constexpr const char* kWords[] = {"on", "shadow", "off"};
  return kWords[index_of(mode)];
}

}  // namespace

std::string controller_status_path(const std::string& state_save_location) {
  return state_save_location + "/railyard_status.json";
}

std::string crash_path(const std::string& state_save_location) {
  return state_save_location + "/railyard_crashed";
}

std::string describe_crash(const std::string& state_save_location) {
  const FileStamp stamp = stamp_of(crash_path(state_save_location));
  if (!stamp.exists()) return "";
  std::string cause;
  if (stamp.regular) std::getline(std::ifstream(stamp.path), cause);
  return fmt::format("Railyard's code crashed slurmctld at {} ({:.80})",
                     to_utc_text(stamp.modified_at), cause.empty() ? "cause unknown" : cause);
}

void save_controller_status(const std::string& path, const ControllerStatus& status) {
  Json::Value root;
  root["version"] = kStatusVersion;
  root["loaded_at"] = status.loaded_at;
  root["pid"] = status.pid;
  root["mode"] = mode_word(status.mode);
  root["map_path"] = status.map_path;
  root["map_scanned_at"] = status.map_scanned_at ? *status.map_scanned_at : Json::Value();
  root["config_problem"] = status.config_problem;
  root["map_problem"] = status.map_problem;
  root["history_problem"] = status.history_problem;
  write_file_atomically(path, to_json_text(root));
}

std::optional<ControllerStatus> load_controller_status(const std::string& path) {
  if (access(path.c_str(), F_OK) != 0 && errno == ENOENT) return std::nullopt;
  const JsonField root(read_text_file(path), path, "slurmctld writes it again when it restarts");
  root.check_version(kStatusVersion);
  ControllerStatus status{.loaded_at = root["loaded_at"].required().number<std::int64_t>(),
                          .pid = root["pid"].number<std::int64_t>(),
                          .mode = root["mode"].word(Mode::Off, mode_word),
                          .map_path = root["map_path"].text(),
                          .config_problem = root["config_problem"].text(),
                          .map_problem = root["map_problem"].text(),
                          .history_problem = root["history_problem"].text()};
  const JsonField scanned_at = root["map_scanned_at"];
  if (scanned_at.known()) status.map_scanned_at = scanned_at.number<std::int64_t>();
  return status;
}

}  // namespace railyard
