// Carries snapshots from the loader's threads to the scheduler's, and keeps the status file.
#pragma once

#include <unistd.h>

#include <atomic>
#include <ctime>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "plugin/engine/engine.h"
#include "plugin/engine/snapshot.h"
#include "topo/store/status.h"

namespace railyard {

class Publisher {
 public:
  Publisher(const railyard_slurm& slurm, const std::string& state_save_location)
      : slurm_(slurm), status_path_(controller_status_path(state_save_location)) {}

  railyard_state state() const { return state_; }
  /// Null unless the state is RAILYARD_ON.
  std::shared_ptr<Snapshot> current();

  /// For LoaderOptions::on_change.
  void publish(const LoadedFiles& files);

  /// For a Worker. All controllers share the status file, so only the one in control writes it.
  void report(const LoadedFiles& files, const std::string& history_problem);
  /// Removes the status file unless another controller has written it since. From 23.11 on, a
  /// reconfigured controller's successor is running before it exits.
  void withdraw_status() const noexcept;

 private:
  bool is_on_file(const ControllerStatus& status) const noexcept;

  const railyard_slurm& slurm_;
  const std::string status_path_;
  const pid_t pid_ = getpid();
  const std::time_t loaded_at_ = std::time(nullptr);
  std::optional<ControllerStatus> reported_;
  bool failing_ = false;
  std::atomic<railyard_state> state_ = RAILYARD_OFF;
  std::mutex mutex_;
  std::shared_ptr<Snapshot> current_;
  std::vector<std::shared_ptr<Snapshot>> retired_;
};

}  // namespace railyard
