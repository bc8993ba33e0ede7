#include "plugin/engine/rail_rows_feed.h"

#include <mutex>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "plugin/engine/loader.h"
#include "plugin/engine/rail_rows.h"

struct railyard_row_feed {
  using OnChange = void (*)(railyard_row_feed*);

  railyard_row_feed(const char* config_path, const char* state_save_location, OnChange on_change)
      : on_change_(on_change),
        // No log: the select plugin reports the same problems.
        loader_(std::in_place,
                railyard::LoaderOptions{
                    .config_path = config_path,
                    .state_save_location = state_save_location,
                    .on_poll = [this](const auto& files, bool changed) { poll(files, changed); },
                    .keeps_map = false}) {}

  template <typename Use>
  void read(Use use) {
    const std::lock_guard lock(mutex_);
    use(std::span(views_).first(shown_ ? views_.size() : 0));
  }

  void stop() {
    {
      const std::lock_guard lock(mutex_);
      stopped_ = true;
      if (announcing_) return;
    }
    loader_.reset();
  }

 private:
  void poll(const railyard::LoadedFiles& files, bool changed) {
    // The first poll runs in the caller's thread, which may hold the locks that on_change takes.
    const bool first = std::exchange(first_poll_, false);
    if (!changed) return;
    const bool new_rows = files.map && replace_rows(railyard::rail_rows(*files.map));
    const bool new_mode = show(!files.config.off_for_all());
    if ((new_rows || new_mode) && !first) announce();
  }

  /// Whether they differ from the last.
  bool replace_rows(std::vector<railyard::RailRow> rows) {
    if (rows == rows_) return false;
    std::vector<railyard_rail_row> views;
    views.reserve(rows.size());
    for (const railyard::RailRow& row : rows) {
      views.push_back({row.name.c_str(), row.nodes.c_str(), row.switches.c_str(), row.link_speed});
    }
    const std::lock_guard lock(mutex_);
    rows_.swap(rows);
    views_.swap(views);
    return true;
  }

  /// Whether that is a change.
  bool show(bool shown) {
    const std::lock_guard lock(mutex_);
    return std::exchange(shown_, shown) != shown;
  }

  void announce() {
    std::unique_lock lock(mutex_);
    if (stopped_) return;
    announcing_ = true;
    lock.unlock();
    on_change_(this);
    lock.lock();
    announcing_ = false;
  }

  OnChange on_change_;
  bool first_poll_ = true;
  std::mutex mutex_;
  std::vector<railyard::RailRow> rows_;
  std::vector<railyard_rail_row> views_;
  bool shown_ = false;
  bool announcing_ = false;
  bool stopped_ = false;
  /// Last, because its thread uses the rest.
  std::optional<railyard::Loader> loader_;
};

railyard_row_feed* railyard_row_feed_open(const char* config_path, const char* state_save_location,
                                          void (*on_change)(railyard_row_feed*)) noexcept {
  try {
    return new railyard_row_feed(config_path, state_save_location, on_change);
  } catch (const std::exception&) {
    return nullptr;
  }
}

void railyard_row_feed_stop(railyard_row_feed* feed) noexcept {
  if (feed != nullptr) feed->stop();
}

void railyard_row_feed_close(railyard_row_feed* feed) noexcept { delete feed; }

void railyard_row_feed_read(railyard_row_feed* feed,
                            void (*use)(const railyard_rail_row*, size_t, void*),
                            void* context) noexcept {
  feed->read([&](const auto& views) { use(views.data(), views.size(), context); });
}
