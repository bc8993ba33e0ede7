#include "plugin/engine/publisher.h"

#include <exception>
#include <utility>

namespace railyard {

std::shared_ptr<Snapshot> Publisher::current() {
  const std::lock_guard lock(mutex_);
  return current_;
}

void Publisher::publish(const LoadedFiles& files, bool changed) {
  if (changed) {
    const bool active = files.map && !files.config.off_for_all();
    auto next = active ? std::make_shared<Snapshot>(files) : nullptr;
    if (next) alive_.push_back(next);
    const std::lock_guard lock(mutex_);
    current_ = std::move(next);
  }
  // Freeing a large map is slow too, so the last reference is always this thread's.
  std::erase_if(alive_, [](const auto& snapshot) { return snapshot.use_count() == 1; });
  if (slurm_.in_control()) report(files);
}

void Publisher::withdraw_status() const noexcept {
  if (reported_ && getpid() == pid_ && is_on_file(*reported_)) unlink(status_path_.c_str());
}

void Publisher::report(const LoadedFiles& files) {
  ControllerStatus status{.loaded_at = loaded_at_,
                          .pid = pid_,
                          .mode = files.config.mode,
                          .map_path = files.config.map_path(),
                          .config_problem = files.config_problem,
                          .map_problem = files.map_problem};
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
