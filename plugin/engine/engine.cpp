#include "plugin/engine/engine.h"

#include <fmt/core.h>

#include <atomic>
#include <mutex>
#include <optional>
#include <utility>

#include "plugin/engine/loader.h"
#include "plugin/engine/notes.h"
#include "plugin/engine/publisher.h"
#include "plugin/engine/recorder.h"
#include "plugin/engine/selection.h"
#include "plugin/engine/workspace.h"

struct railyard_engine {
  railyard_engine(const railyard_slurm& slurm, const char* slurm_conf, const char* state_folder)
      : work(slurm),
        publisher(slurm, state_folder),
        recorder(slurm, state_folder),
        loader(std::in_place,
               railyard::LoaderOptions{
                   .config_path = railyard::config_path_beside(slurm_conf),
                   .state_save_location = state_folder,
                   .log = slurm.log,
                   .on_poll = [this](const railyard::LoadedFiles& files, bool changed) {
                     publisher.publish(files, changed);
                     recorder.poll(files);
                   }}) {}

  /// Takes the newest snapshot, and says whether there is one.
  bool refresh() {
    auto newest = publisher.current();
    const bool new_nodes = stale.exchange(false) || !work.snapshot ||
                           work.slurm.node_count() != work.binding.ids.size();
    if (newest == work.snapshot && !new_nodes) return true;
    work.snapshot = std::move(newest);
    work.choice.placement.nodes.clear();
    work.waiters.forget_nodes();
    work.traffic = {};
    work.ledger.expire();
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
  railyard::Recorder recorder;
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
  engine->recorder.finish();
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
    if (const auto running = work.ledger.reconcile(work.slurm, work.binding, job->now)) {
      work.traffic.follow(work.slurm, work.binding, work.snapshot->placer, *running);
    }
    if (work.waiters.review_is_due(job->now)) work.waiters.review(work, job->now, job->id);
    if (job->question == RAILYARD_RUN_NOW) work.held_gpu_seconds = work.waiters.held_by(job->id);
    decision = railyard::select_nodes_for(work, *job);
    work.waiters.learn_gpus(job->id, work.view.states());
  });
  return decision;
}

void railyard_job_started(railyard_engine* engine, const railyard_job* job,
                          const railyard_running_job* running) noexcept {
  if (engine == nullptr) return;
  engine->guard([&] {
    // The verdict must use the map that the choice was made on, even if a newer one has come.
    railyard::Workspace& work = engine->work;
    work.waiters.remove(job->id);
    if (work.snapshot && !engine->stale) {
      railyard::note_start(work, *job, work.ledger.add(work.slurm, work.binding, *running));
    } else {
      railyard::clear_note(work, job->id, job->comment);
    }
  });
}

void railyard_job_ended(railyard_engine* engine, uint32_t id, int64_t now) noexcept {
  if (engine == nullptr) return;
  engine->guard([&] {
    engine->work.traffic.remove(id);
    const std::optional<railyard_running_job> job = engine->work.ledger.remove(id, now);
    if (job && job->end != 0) engine->work.guess.learn(now - job->start, job->end - job->start);
  });
}

void railyard_record(railyard_engine* engine, const railyard_ended_job* job) noexcept {
  if (engine != nullptr) engine->guard([&] { engine->recorder.add(*job); });
}

void railyard_keep_private(railyard_engine* engine, bool is_private) noexcept {
  if (engine != nullptr) engine->recorder.keep_private(is_private);
}

void railyard_clear_note(railyard_engine* engine, uint32_t id, const char* comment) noexcept {
  if (engine == nullptr) return;
  engine->guard([&] {
    engine->work.waiters.remove(id);
    engine->work.slurm.set_waiting(id, false);
    railyard::clear_note(engine->work, id, comment);
  });
}

railyard_news railyard_review(railyard_engine* engine, int64_t now) noexcept {
  railyard_news news{};
  if (engine == nullptr) return news;
  engine->guard([&] {
    engine->refresh();
    railyard::Waiters& waiters = engine->work.waiters;
    waiters.review(engine->work, now, 0);
    news = {.wake_schedulers = waiters.take_news(), .jobs_wait = !waiters.empty()};
  });
  return news;
}
