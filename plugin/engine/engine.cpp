#include "plugin/engine/engine.h"

#include <fmt/core.h>
#include <unistd.h>

#include <atomic>
#include <ctime>
#include <mutex>
#include <optional>
#include <utility>

#include "plugin/engine/loader.h"
#include "plugin/engine/notes.h"
#include "plugin/engine/selection.h"
#include "plugin/engine/workspace.h"
#include "topo/store/controller_status.h"

namespace railyard {
namespace {

/// Carries snapshots from the loader's thread to the scheduler's, and keeps the status file.
class Publisher {
 public:
  explicit Publisher(std::string status_path) : status_path_(std::move(status_path)) {}

  /// Null when Railyard is off or has no map.
  std::shared_ptr<Snapshot> current() {
    const std::lock_guard lock(mutex_);
    return current_;
  }

  void publish(const LoadedFiles& files, bool changed, railyard_log_fn log) {
    if (changed) {
      const bool active = files.map && files.config.mode != Mode::Off;
      auto next = active ? std::make_shared<Snapshot>(files) : nullptr;
      if (next) alive_.push_back(next);
      const std::lock_guard lock(mutex_);
      current_ = std::move(next);
    }
    // Freeing a large map is slow too, so the last reference is always this thread's.
    std::erase_if(alive_, [](const auto& snapshot) { return snapshot.use_count() == 1; });
    report(files, log);
  }

  /// From 23.11 on, a reconfigured controller's successor is running before it exits.
  void withdraw_status() const noexcept {
    try {
      const std::optional<ControllerStatus> status = load_controller_status(status_path_);
      if (status && status->pid == getpid()) unlink(status_path_.c_str());
    } catch (const std::exception&) {
      // Then it is not this controller's file.
    }
  }

 private:
  void report(const LoadedFiles& files, railyard_log_fn log) {
    ControllerStatus status{.loaded_at = loaded_at_,
                            .pid = pid_,
                            .mode = files.config.mode,
                            .map_path = files.config.map_path(),
                            .config_problem = files.config_problem,
                            .map_problem = files.map_problem};
    if (files.map) status.map_scanned_at = files.map->scanned_at;
    if (reported_ == status && access(status_path_.c_str(), F_OK) == 0) return;
    try {
      save_controller_status(status_path_, status);
      reported_ = status;
      failing_ = false;
    } catch (const std::exception& failure) {
      if (!std::exchange(failing_, true)) log(RAILYARD_LOG_ERROR, failure.what());
    }
  }

  const std::string status_path_;
  const pid_t pid_ = getpid();
  const std::time_t loaded_at_ = std::time(nullptr);
  std::optional<ControllerStatus> reported_;
  bool failing_ = false;
  std::vector<std::shared_ptr<Snapshot>> alive_;
  std::mutex mutex_;
  std::shared_ptr<Snapshot> current_;
};

}  // namespace
}  // namespace railyard

struct railyard_engine {
  railyard_engine(const railyard_slurm& slurm, const char* slurm_conf, const char* state_folder)
      : work(slurm),
        publisher(railyard::controller_status_path(state_folder)),
        loader(std::in_place,
               railyard::LoaderOptions{
                   .config_path = railyard::config_path_beside(slurm_conf),
                   .log = slurm.log,
                   .on_poll = [this](const railyard::LoadedFiles& files, bool changed) {
                     publisher.publish(files, changed, work.slurm.log);
                   }}) {}

  /// Takes the newest snapshot, and says whether there is one.
  bool refresh() {
    auto newest = publisher.current();
    const bool new_nodes = stale.exchange(false) || !work.snapshot ||
                           work.slurm.node_count() != work.binding.ids.size();
    if (newest == work.snapshot && !new_nodes) return true;
    work.snapshot = std::move(newest);
    work.choice.placement.nodes.clear();
    if (!work.snapshot) return false;

    railyard::Binding binding = railyard::bind_nodes(work.slurm, *work.snapshot);
    if (new_nodes || binding.groups != work.binding.groups) work.ledger.reset(binding.ids.size());
    if (binding.unmapped != work.binding.unmapped && binding.unmapped != 0) {
      const std::string line = fmt::format(
          "{} of Slurm's nodes are not in the map, and are left to stock Slurm; `railyard check` "
          "names them",
          binding.unmapped);
      work.slurm.log(RAILYARD_LOG_INFO, line.c_str());
    }
    work.binding = std::move(binding);
    return true;
  }

  /// The barrier that no exception crosses. After one, nothing that is cached is trusted.
  template <typename Action>
  void guard(Action action) noexcept {
    try {
      const std::lock_guard lock(mutex);
      action();
    } catch (const std::exception& failure) {
      recover(failure.what());
    } catch (...) {
      recover("unknown failure");
    }
  }

  void recover(const char* failure) noexcept {
    stale = true;
    work.slurm.log(RAILYARD_LOG_ERROR, "the engine failed, and leaves this job to stock Slurm:");
    work.slurm.log(RAILYARD_LOG_ERROR, failure);
  }

  std::mutex mutex;
  std::atomic<bool> stale = true;
  railyard::Workspace work;
  railyard::Publisher publisher;
  std::optional<railyard::Loader> loader;
};

railyard_engine* railyard_open(const railyard_slurm* slurm, const char* slurm_conf,
                               const char* state_save_location) noexcept {
  try {
    return new railyard_engine(*slurm, slurm_conf, state_save_location);
  } catch (const std::exception& failure) {
    slurm->log(RAILYARD_LOG_ERROR, "cannot start, so jobs are placed by stock Slurm:");
    slurm->log(RAILYARD_LOG_ERROR, failure.what());
    return nullptr;
  }
}

void railyard_stop_loading(railyard_engine* engine) noexcept {
  if (engine == nullptr) return;
  engine->loader.reset();
  engine->publisher.withdraw_status();
}

void railyard_close(railyard_engine* engine) noexcept {
  railyard_stop_loading(engine);
  delete engine;
}

void railyard_nodes_changed(railyard_engine* engine) noexcept {
  if (engine != nullptr) engine->stale = true;
}

railyard_decision railyard_select(railyard_engine* engine, const railyard_job* job) noexcept {
  railyard_decision decision{RAILYARD_PASS};
  if (engine == nullptr) return decision;
  engine->guard([&] {
    if (!engine->refresh()) return;
    railyard::Workspace& work = engine->work;
    work.ledger.reconcile(work.slurm, work.binding, job->now);
    decision = railyard::select_nodes_for(work, *job);
  });
  return decision;
}

void railyard_job_started(railyard_engine* engine, const railyard_job* job,
                          const railyard_running_job* running) noexcept {
  if (engine == nullptr) return;
  engine->guard([&] {
    // The verdict must use the map that the choice was made on, even if a newer one has come.
    railyard::Workspace& work = engine->work;
    if (work.snapshot && !engine->stale) {
      railyard::note_start(work, *job, work.ledger.add(work.slurm, work.binding, *running));
    } else {
      railyard::clear_note(work, job->handle, job->comment);
    }
  });
}

void railyard_job_ended(railyard_engine* engine, uint32_t id, int64_t now) noexcept {
  if (engine != nullptr) engine->guard([&] { engine->work.ledger.remove(id, now); });
}

void railyard_clear_note(railyard_engine* engine, void* job, const char* comment) noexcept {
  if (engine != nullptr) engine->guard([&] { railyard::clear_note(engine->work, job, comment); });
}
