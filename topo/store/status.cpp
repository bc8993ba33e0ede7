#include "topo/store/status.h"

#include <fmt/core.h>

#include <fstream>

#include "topo/base/file.h"
#include "topo/config/config.h"
#include "topo/store/codec.h"
#include "topo/store/job_note.h"

namespace railyard {
namespace {

constexpr JsonFormat kControllerStatusFormat{
    .noun = "status file", .advice = "slurmctld writes it again when it restarts"};
constexpr JsonFormat kDaemonStatusFormat{.noun = "status file",
                                         .advice = "railyardd's next sweep replaces the file"};

template <typename Status>
std::optional<Status> load_status(const JsonFormat& format, const std::string& path) {
  Status status;
  return load_stored_json(format, path, status) ? std::optional(status) : std::nullopt;
}

}  // namespace

inline auto spelling_of(Mode) { return words_in<Mode>(kModeWords); }

void visit_fields(RecordOf<ControllerStatus> auto& status, auto& visitor) {
  visitor.field("loaded_at", status.loaded_at);
  visitor.optional("pid", status.pid);
  visitor.field("mode", status.mode);
  visitor.optional("map_path", status.map_path);
  visitor.optional("map_scanned_at", status.map_scanned_at);
  visitor.optional("config_problem", status.config_problem);
  visitor.optional("map_problem", status.map_problem);
  visitor.optional("history_problem", status.history_problem);
}

void visit_fields(RecordOf<DaemonStatus> auto& status, auto& visitor) {
  visitor.field("swept_at", status.swept_at);
  visitor.field("confirmed_at", status.confirmed_at);
  visitor.field("fresh_until", status.fresh_until);
  visitor.optional("problem", status.problem);
  visitor.field("structure_changed_at", status.structure_changed_at);
}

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
  write_file_atomically(path, to_stored_json(kControllerStatusFormat, status));
}

std::optional<ControllerStatus> load_controller_status(const std::string& path) {
  return load_status<ControllerStatus>(kControllerStatusFormat, path);
}

std::string daemon_status_path(const std::string& state_dir) { return state_dir + "/status.json"; }

std::int64_t fresh_until(const std::optional<DaemonStatus>& status, std::int64_t written_at) {
  constexpr std::int64_t kWeek = 7 * 24 * 3600;
  return status ? status->fresh_until : written_at + kWeek;
}

std::optional<DaemonStatus> load_daemon_status(const std::string& state_dir) {
  return load_status<DaemonStatus>(kDaemonStatusFormat, daemon_status_path(state_dir));
}

void save_daemon_status(const std::string& state_dir, const DaemonStatus& status) {
  write_file_atomically(daemon_status_path(state_dir), to_stored_json(kDaemonStatusFormat, status));
}

}  // namespace railyard
