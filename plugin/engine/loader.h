// Follows railyard.conf, map.json and the marks from a thread of its own, so that nothing reads a
// file while Slurm's locks are held. Each controller plugin has one.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "plugin/engine/log.h"
#include "topo/config/config.h"
#include "topo/model/rail_map.h"

namespace railyard {

/// The last good content of both files.
struct LoadedFiles {
  Config config;
  /// Null until a good map has been read. The marked ports are down in it.
  std::shared_ptr<const RailMap> map;
  /// Why the file on disk is not the one in use; empty when it is.
  std::string config_problem;
  std::string map_problem;
};

struct LoaderOptions {
  std::string config_path;
  /// May be empty.
  std::string state_save_location;
  /// Told once of each new map and each new problem. May be null.
  railyard_log_fn log = nullptr;
  /// Called after each look at the files: first by the constructor, then by the thread. `changed`
  /// says that the configuration or the map is new. Heavy work belongs here. What it throws is
  /// logged, and the last files that it accepted stay in use.
  std::function<void(const LoadedFiles& files, bool changed)> on_poll;
  /// If false, on_poll gets each map once, and null after that.
  bool keeps_map = true;
  /// A file that could not be used is tried again, after pauses that grow to 64 times this.
  std::chrono::milliseconds interval{500};
};

/// Keep it on the heap, not in a static: a forked child must not run its destructor at exit. Delete
/// it in the plugin's fini, before dlclose. The thread blocks all signals.
class Loader {
 public:
  /// Reads both files once before it returns. Bad files are logged, never thrown.
  explicit Loader(LoaderOptions options);
  /// Joins the thread.
  ~Loader();
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;

 private:
  class Follower;
  std::unique_ptr<Follower> follower_;
};

}  // namespace railyard
