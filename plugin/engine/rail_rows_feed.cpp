#include "plugin/engine/rail_rows_feed.h"

#include <mutex>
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
        loader_({.config_path = config_path,
                 .state_save_location = state_save_location,
                 .on_change = [this](const auto& files) { take(files); },
                 .expires_faults = false}) {
    const std::lock_guard lock(mutex_);
    announces_ = true;
  }

  template <typename Use>
  void read(Use use) {
    const std::lock_guard lock(mutex_);
    use(std::span(views_).first(shown_ ? views_.size() : 0));
  }

  /// As Worker::stop.
  bool stop() {
    {
      const std::lock_guard lock(mutex_);
      announces_ = false;
    }
    return loader_.stop();
  }

 private:
  void take(const railyard::LoadedFiles& files) {
    const bool new_rows = files.is_on() && replace_rows(railyard::rail_rows(*files.map));
    const bool new_mode = show(files.is_on());
    std::unique_lock lock(mutex_);
    // The thread that opens the feed may hold the locks that on_change takes.
    if (!announces_ || (!new_rows && !new_mode)) return;
    lock.unlock();
    on_change_(this);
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

  OnChange on_change_;
  std::mutex mutex_;
  std::vector<railyard::RailRow> rows_;
  std::vector<railyard_rail_row> views_;
  bool shown_ = false;
  bool announces_ = false;
  /// Last, because its threads use the rest.
  railyard::Loader loader_;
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

void railyard_row_feed_close(railyard_row_feed* feed) noexcept {
  if (feed != nullptr && feed->stop()) delete feed;
}

void railyard_row_feed_read(railyard_row_feed* feed,
                            void (*use)(const railyard_rail_row*, size_t, void*),
                            void* context) noexcept {
  feed->read([&](const auto& views) { use(views.data(), views.size(), context); });
}
