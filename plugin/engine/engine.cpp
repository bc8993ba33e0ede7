#include "plugin/engine/engine.h"

#include <fmt/core.h>
#include <unistd.h>

#include <atomic>
#include <ctime>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "plugin/engine/loader.h"
#include "plugin/engine/question.h"
#include "plugin/engine/recorder.h"
#include "plugin/engine/workspace.h"
#include "topo/store/status.h"

namespace railyard {
namespace {

/// Carries snapshots from the loader's threads to the scheduler's.
class Snapshots {
 public:
  railyard_state state() const { return state_; }

  /// Null unless the state is RAILYARD_ON.
  std::shared_ptr<Snapshot> current() {
    const std::lock_guard lock(mutex_);
    return current_;
  }

  void publish(const LoadedFiles& files) {
    auto next = files.is_on() ? std::make_shared<Snapshot>(files) : nullptr;
    const std::lock_guard lock(mutex_);
    if (current_) retired_.push_back(current_);
    current_ = std::move(next);
    state_ = files.crashed ? RAILYARD_CRASHED : current_ ? RAILYARD_ON : RAILYARD_OFF;
  }

  /// Freeing a large map is slow, so the last reference is always that of this function's caller.
  void free_unused() {
    std::vector<std::shared_ptr<Snapshot>> unused;
    const std::lock_guard lock(mutex_);
    for (auto& snapshot : retired_) {
      if (snapshot.use_count() == 1) unused.push_back(std::move(snapshot));
    }
    std::erase(retired_, nullptr);
  }

 private:
  std::atomic<railyard_state> state_ = RAILYARD_OFF;
  std::mutex mutex_;
  std::shared_ptr<Snapshot> current_;
  std::vector<std::shared_ptr<Snapshot>> retired_;
};

/// All controllers share the file, so only the one in control writes it.
class StatusFile {
 public:
  StatusFile(const railyard_slurm& slurm, const std::string& state_save_location)
      : slurm_(slurm), path_(controller_status_path(state_save_location)) {}

  void write(const LoadedFiles& files, const std::string& history_problem) {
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
      save_controller_status(path_, status);
      reported_ = status;
      failing_ = false;
    } catch (const std::exception& failure) {
      if (!std::exchange(failing_, true)) slurm_.log(RAILYARD_LOG_ERROR, failure.what());
    }
  }

  /// Unless another controller has written it since. From 23.11 on, a reconfigured controller's
  /// successor is running before it exits.
  void remove() const noexcept {
    if (reported_ && is_on_file(*reported_)) unlink(path_.c_str());
  }

 private:
  bool is_on_file(const ControllerStatus& status) const noexcept try {
    return load_controller_status(path_) == status;
  } catch (const std::exception&) {
    return false;
  }

  const railyard_slurm& slurm_;
  const std::string path_;
  const pid_t pid_ = getpid();
  const std::time_t loaded_at_ = std::time(nullptr);
  std::optional<ControllerStatus> reported_;
  bool failing_ = false;
};

}  // namespace
}  // namespace railyard

struct railyard_engine {
  static constexpr std::chrono::milliseconds kWritingPause{500};
  static constexpr std::chrono::seconds kLongestLastWrite{3};
  static constexpr std::chrono::seconds kReviewPause{1};

  railyard_engine(const railyard_slurm& slurm, const char* slurm_conf, const char* state_folder)
      : work{slurm},
        status_file(slurm, state_folder),
        recorder(slurm, state_folder),
        loader({.config_path = railyard::config_path_beside(slurm_conf),
                .state_save_location = state_folder,
                .log = slurm.log,
                .on_change = [this](const auto& files) { snapshots.publish(files); }}),
        history([this](bool) { write_history(); }, kWritingPause),
        status([this](bool last) { last ? status_file.remove() : write_status(); }, kWritingPause),
        reviews([&slurm](bool last) { last ? void() : slurm.review(); }, kReviewPause,
                "railyard-waits") {
    status.await_first_step(kWritingPause);
  }

  void write_history() noexcept try {
    const railyard::LoadedFiles files = loader.files();
    if (files.has_config && !files.crashed) recorder.poll(files);
  } catch (const std::exception&) {
    return;  // Out of memory. The next step tries again.
  }

  void write_status() noexcept try {
    const railyard::LoadedFiles files = loader.files();
    if (files.crashed) return;
    snapshots.free_unused();
    status_file.write(files, history.hangs() ? "its folder does not answer" : recorder.problem());
  } catch (const std::exception&) {
    return;
  }

  /// As Worker::stop.
  bool stop() {
    const bool reviews_ended = reviews.stop(kLongestLastWrite);
    const bool loader_ended = loader.stop();
    const bool history_ended = history.stop(kLongestLastWrite);
    return status.stop(kLongestLastWrite) && history_ended && loader_ended && reviews_ended;
  }

  /// Takes the newest snapshot, and says whether there is one.
  bool refresh(railyard::Seconds now) {
    auto newest = snapshots.current();
    const bool new_nodes = stale.exchange(false) || !work.snapshot ||
                           work.slurm.node_count() != work.binding.ids.size();
    if (newest == work.snapshot && !new_nodes) return true;
    work.snapshot = std::move(newest);
    last_choice = {};
    work.waiters.forget_nodes(work);
    work.traffic = {};
    work.ledger.expire();
    if (!work.snapshot) return false;

    railyard::Binding binding(work.slurm, *work.snapshot);
    if (new_nodes || binding.groups != work.binding.groups) work.ledger.reset(binding.ids.size());
    if (binding.unmapped != work.binding.unmapped && binding.unmapped != 0) {
      const std::string line = fmt::format(
          "{} of Slurm's nodes are not in the map, and are left to stock Slurm; `railyard check` "
          "names them",
          binding.unmapped);
      work.slurm.log(RAILYARD_LOG_INFO, line.c_str());
    }
    work.binding = std::move(binding);
    work.waiters.read_comments(work, now);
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
  /// Of the last question. Slurm starts a job straight after its last one.
  railyard::Choice last_choice;
  railyard::Snapshots snapshots;
  railyard::StatusFile status_file;
  railyard::Recorder recorder;
  railyard::Loader loader;
  railyard::Worker history;
  railyard::Worker status;
  railyard::Worker reviews;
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
  if (engine != nullptr) engine->stop();
}

void railyard_close(railyard_engine* engine) noexcept {
  // A thread that hangs in a file may yet wake up, and must find the engine there.
  if (engine != nullptr && engine->stop()) delete engine;
}

railyard_state railyard_state_of(const railyard_engine* engine) noexcept {
  return engine == nullptr ? RAILYARD_OFF : engine->snapshots.state();
}

void railyard_nodes_changed(railyard_engine* engine) noexcept {
  if (engine != nullptr) engine->stale = true;
}

railyard_decision railyard_select(railyard_engine* engine, const railyard_job* job) noexcept {
  railyard_decision decision{RAILYARD_PASS};
  if (engine == nullptr) return decision;
  engine->guard([&] {
    if (!engine->refresh(job->now)) return;
    railyard::Workspace& work = engine->work;
    if (const auto running = work.ledger.reconcile(work.slurm, work.binding, job->now)) {
      work.traffic.follow(work.slurm, work.binding, work.snapshot->placer, *running);
    }
    railyard::Decision made = railyard::select_nodes_for(work, *job);
    engine->last_choice = std::move(made.choice);
    decision = made.reply;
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
      railyard::note_start(work, *job, work.ledger.add(work.slurm, work.binding, *running),
                           std::exchange(engine->last_choice, {}));
    } else {
      railyard::clear_note(work, job->id, job->comment);
    }
    work.waiters.remove(job->id);
  });
}

void railyard_job_ended(railyard_engine* engine, uint32_t id, int64_t now) noexcept {
  if (engine == nullptr) return;
  engine->guard([&] {
    railyard::Workspace& work = engine->work;
    work.traffic.remove(id);
    // Slurm gives the nodes away as soon as their epilogs end, so waiting jobs must look before.
    if (work.waiters.expire_entries()) engine->reviews.hurry();
    const std::optional<railyard_running_job> job = work.ledger.remove(id, now);
    if (job && job->end != 0) work.guess.learn(now - job->start, job->end - job->start);
  });
}

void railyard_record(railyard_engine* engine, const railyard_ended_job* job) noexcept {
  if (engine != nullptr) engine->guard([&] { engine->recorder.add(*job); });
}

void railyard_keep_private(railyard_engine* engine, bool is_private) noexcept {
  if (engine != nullptr) engine->recorder.keep_private(is_private);
}

railyard_news railyard_review(railyard_engine* engine, int64_t now, bool plans_known) noexcept {
  railyard_news news{};
  if (engine == nullptr) return news;
  engine->guard([&] {
    if (engine->refresh(now)) news = engine->work.waiters.review(engine->work, now, plans_known);
    for (auto& wait : engine->work.waiters.take_canceled()) engine->recorder.add(std::move(wait));
  });
  return news;
}
