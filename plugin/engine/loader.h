// Follows railyard.conf, map.json and the marks from threads of its own, so that no file can hold
// up the controller for long. Each controller plugin has one.
#pragma once

#include <array>
#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "plugin/engine/engine.h"
#include "plugin/engine/worker.h"
#include "topo/base/file.h"
#include "topo/config/config.h"
#include "topo/model/rail_map.h"
#include "topo/store/marks.h"

namespace railyard {

/// The last good content of the files.
struct LoadedFiles {
  /// Mode is off in it until railyard.conf has been read.
  Config config{.mode = Mode::Off};
  bool has_config = false;
  /// Null until a good map has been read. The marked ports are down in it.
  std::shared_ptr<const RailMap> map;
  /// Nothing has confirmed the map for too long, and so `map` has no faults but the marks.
  bool stale = false;
  /// Railyard's code has crashed this controller. No other file is read meanwhile.
  bool crashed = false;
  /// Why the file on disk is not the one in use; empty when it is.
  std::string config_problem;
  std::string map_problem;

  bool is_on() const { return map && !crashed && !config.off_for_all(); }
};

struct LoaderOptions {
  std::string config_path;
  /// May be empty.
  std::string state_save_location;
  /// Told once of each new map and each new problem. May be null.
  railyard_log_fn log = nullptr;
  /// Called by one of the threads at a time, when the settings or the map to use are new. Heavy
  /// work belongs here. What it throws is logged, and the last files that it accepted stay in use.
  std::function<void(const LoadedFiles& files)> on_change;
  /// Whether the faults of a stale map are dropped.
  bool expires_faults = true;
  /// A file that could not be used is tried again, after pauses that grow to 64 times this.
  std::chrono::milliseconds interval{500};
};

/// Keep it on the heap, and delete it only after `stop` has returned true.
class Loader {
 public:
  /// Waits for the first reading of the files, but not for long. Bad files are logged, never
  /// thrown.
  explicit Loader(LoaderOptions options);

  /// As Worker::stop.
  bool stop();
  /// With a file that hangs as its problem.
  LoadedFiles files() const;

 private:
  /// Says when to read a file: once it has changed, and again while reading it fails, since the
  /// cause may pass, as EMFILE and EIO do.
  struct Schedule {
    /// Call it once in each poll.
    bool due(const FileStamp& now);
    void failed();

    std::optional<FileStamp> stamp;
    int pause = 1;
    int polls_left = 0;
  };
  /// What the threads have read, of which `files.map` is made.
  struct Readings {
    LoadedFiles files;
    std::shared_ptr<const RailMap> scanned;
    Marks marks;
    std::int64_t fresh_until = 0;
  };

  void follow_crash();
  void follow_config();
  void follow_marks(const Config& config);
  void follow_map(const Config& config);
  void change(const std::function<void(Readings&)>& edit);
  bool report(std::string LoadedFiles::*problem, const std::exception& failure);
  void log(railyard_log_level level, const std::string& line) const;

  const LoaderOptions options_;
  mutable std::mutex mutex_;
  Readings readings_;

  // Each of these is one thread's.
  std::optional<FileStamp> first_config_;
  Schedule config_reads_;
  Schedule map_reads_;
  Schedule status_reads_;
  std::array<Schedule, 2> marks_reads_;
  std::string marks_problem_;

  std::optional<Worker> config_worker_;
  std::optional<Worker> map_worker_;
};

}  // namespace railyard
