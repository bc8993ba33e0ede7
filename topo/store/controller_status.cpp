#include "topo/store/controller_status.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>

#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/config/config_keys.h"
#include "topo/json/json.h"
#include "topo/model/ids.h"

namespace railyard {
namespace {

constexpr int kStatusVersion = 1;

std::vector<std::string_view> status_mode_words() { return {"on", "shadow", "off"}; }

ControllerStatus status_from(const Json::Value& root) {
  if (!root.isObject() || !root["version"].isInt() || !root["loaded_at"].isInt64()) {
    throw InputError("not the select plugin's status");
  }
  if (root["version"].asInt() > kStatusVersion) {
    throw InputError(fmt::format("format version {} is newer than this program; upgrade Railyard",
                                 root["version"].asInt()));
  }
  ControllerStatus status{
      .loaded_at = root["loaded_at"].asInt64(),
      .pid = root["pid"].asInt64(),
      .mode = static_cast<Mode>(match_word(root["mode"].asString(), status_mode_words())),
      .map_path = root["map_path"].asString(),
      .config_problem = root["config_problem"].asString(),
      .map_problem = root["map_problem"].asString()};
  if (!root["map_scanned_at"].isNull()) status.map_scanned_at = root["map_scanned_at"].asInt64();
  return status;
}

}  // namespace

std::string controller_status_path(const std::string& state_save_location) {
  return state_save_location + "/railyard_status.json";
}

void save_controller_status(const std::string& path, const ControllerStatus& status) {
  Json::Value root;
  root["version"] = kStatusVersion;
  root["loaded_at"] = status.loaded_at;
  root["pid"] = status.pid;
  root["mode"] = std::string(status_mode_words()[index_of(status.mode)]);
  root["map_path"] = status.map_path;
  root["map_scanned_at"] = status.map_scanned_at ? *status.map_scanned_at : Json::Value();
  root["config_problem"] = status.config_problem;
  root["map_problem"] = status.map_problem;
  write_file_atomically(path, to_json_text(root));
}

std::optional<ControllerStatus> load_controller_status(const std::string& path) {
  if (access(path.c_str(), F_OK) != 0 && errno == ENOENT) return std::nullopt;
  const Json::Value root = parse_json(read_text_file(path), path);
  try {
    return status_from(root);
  } catch (const std::exception& failure) {
    throw InputError(path + ": " + failure.what());
  }
}

}  // namespace railyard
