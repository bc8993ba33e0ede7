#include "plugin/engine/loader.h"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "plugin/engine/crash_guard.h"
#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/model/map_queries.h"
#include "topo/store/map_json.h"
#include "topo/store/status.h"

namespace railyard {
namespace {

/// For the first reading, and for the last.
constexpr std::chrono::seconds kLongestFileWait{2};
constexpr int kLongestPause = 64;

/// Opening a pipe would block the thread for good.
void require_regular_file(const FileStamp& stamp) {
  if (stamp.error != 0) {
    throw InputError(stamp.path + ": " + std::generic_category().message(stamp.error));
  }
  if (!stamp.regular) throw InputError(stamp.path + ": not a regular file");
}

/// A Worker's step. All that it can throw is for lack of memory, and the next poll tries again.
std::function<void(bool)> polling(std::function<void()> poll) {
  return [poll = std::move(poll)](bool last) {
    try {
      if (!last) poll();
    } catch (const std::exception&) {
      return;
    }
  };
}

}  // namespace

bool Loader::Schedule::due(const FileStamp& now) {
  if (now == stamp) return polls_left > 0 && --polls_left == 0;
  *this = {.stamp = now};
  return true;
}

void Loader::Schedule::failed() { polls_left = pause = std::min(2 * pause, kLongestPause); }

Loader::Loader(LoaderOptions options) : options_(std::move(options)) {
  if (!options_.state_save_location.empty()) guard_against_crashes(options_.state_save_location);
  config_worker_.emplace(polling([this] {
                           follow_crash();
                           if (!files().crashed) follow_config();
                           // Here too, since the map must expire while its folder hangs.
                           change([](Readings&) {});
                         }),
                         options_.interval);
  config_worker_->await_first_step(kLongestFileWait);
  std::unique_lock lock(mutex_);
  map_worker_.emplace(polling([this] {
                        const LoadedFiles now = files();
                        if (now.crashed || !now.has_config) return;
                        follow_marks(now.config);
                        follow_map(now.config);
                      }),
                      options_.interval);
  lock.unlock();
  if (!files().config.off_for_all()) map_worker_->await_first_step(kLongestFileWait);
}

bool Loader::stop() {
  const bool ended = config_worker_->stop(kLongestFileWait);
  return map_worker_->stop(kLongestFileWait) && ended;
}

LoadedFiles Loader::files() const {
  const std::lock_guard lock(mutex_);
  LoadedFiles files = readings_.files;
  if (!map_worker_) return files;
  if (config_worker_->hangs()) files.config_problem = options_.config_path + " does not answer";
  if (map_worker_->hangs()) files.map_problem = files.config.state_dir + " does not answer";
  return files;
}

/// Hands over what `edit` makes of the readings, if that is news. Throws what on_change throws.
void Loader::change(const std::function<void(Readings&)>& edit) {
  const std::lock_guard lock(mutex_);
  Readings next = readings_;
  // An edit that leaves this false has changed no setting.
  next.files.has_config = false;
  edit(next);
  const bool new_config = next.files.has_config || next.files.crashed != readings_.files.crashed;
  next.files.has_config |= readings_.files.has_config;
  const auto now = std::chrono::system_clock::to_time_t(std::chrono::system_clock::now());
  next.files.stale = options_.expires_faults && next.scanned && now > next.fresh_until;
  const bool new_map = next.scanned && (next.scanned != readings_.scanned ||
                                        next.marks.ports != readings_.marks.ports ||
                                        next.files.stale != readings_.files.stale);
  if (new_map && !next.files.stale && next.marks.ports.empty()) {
    next.files.map = next.scanned;
  } else if (new_map) {
    const auto edited = std::make_shared<RailMap>(*next.scanned);
    if (next.files.stale) forget_faults(*edited);
    apply_marks(next.marks, *edited);
    next.files.map = edited;
  }
  if (new_config || new_map) options_.on_change(next.files);
  if (next.files.stale != readings_.files.stale) {
    log(next.files.stale ? RAILYARD_LOG_ERROR : RAILYARD_LOG_INFO,
        next.files.stale ? "the map is stale, so its faults no longer count; see `railyard doctor`"
                         : "the map is fresh again");
  }
  readings_ = std::move(next);
}

/// Makes `failure` the problem, and says whether it differs from the last.
bool Loader::report(std::string LoadedFiles::*problem, const std::exception& failure) {
  const std::lock_guard lock(mutex_);
  const std::string now = printable(failure.what());
  return std::exchange(readings_.files.*problem, now) != now;
}

void Loader::follow_crash() {
  if (options_.state_save_location.empty()) return;
  const std::string crash = describe_crash(options_.state_save_location);
  if (crash.empty() != files().crashed) return;
  change([&](Readings& next) { next.files.crashed = !crash.empty(); });
  if (crash.empty()) return log(RAILYARD_LOG_INFO, "the record of the crash is gone; going on");
  log(RAILYARD_LOG_ERROR, fmt::format("{}, so jobs are placed by stock Slurm. To go on, delete {}",
                                      crash, crash_path(options_.state_save_location)));
}

void Loader::follow_config() {
  const FileStamp stamp = stamp_of(options_.config_path);
  if (!config_reads_.due(stamp)) return;
  const bool first = !first_config_;
  if (first) first_config_ = stamp;
  try {
    if (stamp != first_config_ || stamp.error != ENOENT) require_regular_file(stamp);
    // An editor that is halfway through saving must not bring back the defaults.
    if (stamp != first_config_ && stamp.size == 0) throw InputError(stamp.path + ": empty");
    const Config config = load_config(stamp.path);
    change([&](Readings& next) {
      next.files.config = config;
      next.files.has_config = true;
      next.files.config_problem.clear();
    });
    if (!first) log(RAILYARD_LOG_INFO, "read " + options_.config_path + " again");
  } catch (const std::exception& failure) {
    config_reads_.failed();
    if (!report(&LoadedFiles::config_problem, failure)) return;
    // The defaults would turn on a site that asked for Mode=shadow next to a typing error.
    log(RAILYARD_LOG_ERROR,
        fmt::format("{}; {}", failure.what(),
                    files().has_config ? "the previous settings stay in use"
                                       : "jobs are placed by stock Slurm until it is fixed"));
  }
}

void Loader::follow_marks(const Config& config) {
  std::vector<std::string> folders{config.state_dir};
  if (!options_.state_save_location.empty()) folders.push_back(options_.state_save_location);
  std::vector<FileStamp> stamps;
  bool due = false;
  for (std::size_t i = 0; i < folders.size(); ++i) {
    stamps.push_back(stamp_of(marks_path(folders[i])));
    due |= marks_reads_.at(i).due(stamps.back());
  }
  if (!due) return;
  try {
    for (const FileStamp& stamp : stamps) {
      if (stamp.exists()) require_regular_file(stamp);
    }
    const Marks marks = load_marks(folders);
    bool differ = false;
    change([&](Readings& next) { differ = std::exchange(next.marks, marks).ports != marks.ports; });
    marks_problem_.clear();
    if (differ)
      log(RAILYARD_LOG_INFO, fmt::format("ports marked as out of use: {}", marks.ports.size()));
  } catch (const std::exception& failure) {
    marks_reads_[0].failed();
    if (std::exchange(marks_problem_, failure.what()) == failure.what()) return;
    log(RAILYARD_LOG_ERROR, marks_problem_ + "; the previous marks stay in use");
  }
}

void Loader::follow_map(const Config& config) {
  const FileStamp stamp = stamp_of(config.map_path());
  const FileStamp status = stamp_of(daemon_status_path(config.state_dir));
  const bool new_map = map_reads_.due(stamp);
  if (!status_reads_.due(status) && !new_map) return;
  std::optional<std::int64_t> fresh;
  try {
    if (status.exists()) require_regular_file(status);
    if (stamp.exists())
      fresh = fresh_until(load_daemon_status(config.state_dir), stamp.modified_at);
  } catch (const std::exception&) {
    // Nothing confirms the map meanwhile.
    status_reads_.failed();
  }
  const auto renew = [&](Readings& next) { next.fresh_until = fresh.value_or(next.fresh_until); };
  if (!new_map) return change(renew);
  const LoadedFiles before = files();
  try {
    require_regular_file(stamp);
    const auto map = std::make_shared<const RailMap>(load_map(stamp.path));
    change([&](Readings& next) {
      renew(next);
      next.scanned = map;
      next.files.map_problem.clear();
    });
    log(!before.map || !before.map_problem.empty() ? RAILYARD_LOG_INFO : RAILYARD_LOG_DEBUG,
        fmt::format("loaded {}: {} nodes in {} groups, {} rails", stamp.path, map->nodes.size(),
                    map->groups.size(), map->rails.size()));
  } catch (const std::exception& failure) {
    map_reads_.failed();
    if (!report(&LoadedFiles::map_problem, failure)) return;
    log(RAILYARD_LOG_ERROR,
        fmt::format("no usable map: {}; {}", failure.what(),
                    before.map ? "the last good map stays in use"
                               : "jobs are placed by stock Slurm until railyardd publishes one"));
  }
}

void Loader::log(railyard_log_level level, const std::string& line) const {
  if (options_.log != nullptr) options_.log(level, printable(line).c_str());
}

}  // namespace railyard
