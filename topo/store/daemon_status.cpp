#include "topo/store/daemon_status.h"

#include <unistd.h>

#include <cerrno>

#include "topo/base/file.h"
#include "topo/json/json.h"
#include "topo/json/json_field.h"

namespace railyard {

std::string daemon_status_path(const std::string& state_dir) { return state_dir + "/status.json"; }

std::int64_t fresh_until(const std::optional<DaemonStatus>& status, std::int64_t written_at) {
  constexpr std::int64_t kWeek = 7 * 24 * 3600;
  return status ? status->fresh_until : written_at + kWeek;
}

std::optional<DaemonStatus> load_daemon_status(const std::string& state_dir) {
  const std::string path = daemon_status_path(state_dir);
  if (access(path.c_str(), F_OK) != 0 && errno == ENOENT) return std::nullopt;
  const JsonField root(read_text_file(path), path, "railyardd's next sweep replaces the file");
  root.check_version(kDaemonStatusVersion);
  const auto number = [&](const char* name) {
    return root[name].required().number<std::int64_t>();
  };
  return DaemonStatus{.swept_at = number("swept_at"),
                      .confirmed_at = number("confirmed_at"),
                      .fresh_until = number("fresh_until"),
                      .problem = root["problem"].text(),
                      .structure_changed_at = number("structure_changed_at")};
}

void save_daemon_status(const std::string& state_dir, const DaemonStatus& status) {
  Json::Value root;
  root["version"] = kDaemonStatusVersion;
  root["swept_at"] = status.swept_at;
  root["confirmed_at"] = status.confirmed_at;
  root["fresh_until"] = status.fresh_until;
  root["problem"] = status.problem;
  root["structure_changed_at"] = status.structure_changed_at;
  write_file_atomically(daemon_status_path(state_dir), to_json_text(root));
}

}  // namespace railyard
