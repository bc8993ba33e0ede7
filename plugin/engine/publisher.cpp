#include "plugin/engine/publisher.h"

#include <exception>
#include <utility>

namespace railyard {

std::shared_ptr<Snapshot> Publisher::current() {
  const std::lock_guard lock(mutex_);
  return current_;
}

void Publisher::publish(const LoadedFiles& files) {
  auto next = files.is_on() ? std::make_shared<Snapshot>(files) : nullptr;
  const std::lock_guard lock(mutex_);
  if (current_) retired_.push_back(current_);
  current_ = std::move(next);
  state_ = files.crashed ? RAILYARD_CRASHED : current_ ? RAILYARD_ON : RAILYARD_OFF;
}

void Publisher::withdraw_status() const noexcept {
  if (reported_ && is_on_file(*reported_)) unlink(status_path_.c_str());
}

void Publisher::report(const LoadedFiles& files, const std::string& history_problem) {
  // Freeing a large map is slow, so the last reference is always this thread's.
  std::vector<std::shared_ptr<Snapshot>> unused;
  {
    const std::lock_guard lock(mutex_);
    for (auto& snapshot : retired_) {
      if (snapshot.use_count() == 1) unused.push_back(std::move(snapshot));
    }
    std::erase(retired_, nullptr);
  }
  if (!slurm_.in_control()) return;
  ControllerStatus status{.loaded_at = loaded_at_,
                          .pid = pid_,
                          .mode = files.config.mode,
                          .map_path = files.config.map_path(),
                          .config_problem = files.config_problem,
                          .map_problem = files.map_problem,
                          .history_problem = history_problem};
  if (files.map) status.map_scanned_at = files.map->scanned_at;
  if (is_on_file(status)) return;
  try {
    save_controller_status(status_path_, status);
    reported_ = status;
    failing_ = false;
  } catch (const std::exception& failure) {
    if (!std::exchange(failing_, true)) slurm_.log(RAILYARD_LOG_ERROR, failure.what());
  }
}

bool Publisher::is_on_file(const ControllerStatus& status) const noexcept {
  try {
    return load_controller_status(status_path_) == status;
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace railyard
