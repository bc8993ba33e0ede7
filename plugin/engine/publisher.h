// Carries snapshots from the loader's thread to the scheduler's, and keeps the status file.
#pragma once

#include <unistd.h>

#include <ctime>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "plugin/engine/engine.h"
#include "plugin/engine/snapshot.h"
#include "topo/store/controller_status.h"

namespace railyard {

class Publisher {
 public:
  Publisher(const railyard_slurm& slurm, const std::string& state_save_location)
      : slurm_(slurm), status_path_(controller_status_path(state_save_location)) {}

  /// Null when Railyard is off or has no map.
  std::shared_ptr<Snapshot> current();

  /// For LoaderOptions::on_poll. All controllers share the status file, so only the one in control
  /// writes it.
  void publish(const LoadedFiles& files, bool changed);

  /// Removes the status file unless another controller has written it since. From 23.11 on, a
  /// reconfigured controller's successor is running before it exits. Stop the loader first.
  void withdraw_status() const noexcept;

 private:
  void report(const LoadedFiles& files);
  bool is_on_file(const ControllerStatus& status) const noexcept;

  const railyard_slurm& slurm_;
  const std::string status_path_;
  const pid_t pid_ = getpid();
  const std::time_t loaded_at_ = std::time(nullptr);
  std::optional<ControllerStatus> reported_;
  bool failing_ = false;
  std::vector<std::shared_ptr<Snapshot>> alive_;
  std::mutex mutex_;
  std::shared_ptr<Snapshot> current_;
};

}  // namespace railyard
