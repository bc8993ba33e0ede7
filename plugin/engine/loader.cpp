#include "plugin/engine/loader.h"

#include <fmt/core.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <optional>
#include <system_error>
#include <thread>
#include <tuple>
#include <utility>

#include "topo/base/error.h"
#include "topo/base/file_stamp.h"
#include "topo/base/strings.h"
#include "topo/store/map_json.h"
#include "topo/store/marks.h"

namespace railyard {
namespace {

/// Opening a pipe would block the thread for good, and with it the controller's shutdown.
void require_regular_file(const FileStamp& stamp) {
  if (stamp.error != 0) {
    throw InputError(stamp.path + ": " + std::generic_category().message(stamp.error));
  }
  if (!stamp.regular) throw InputError(stamp.path + ": not a regular file");
}

/// Says when to read a file: once it has changed, and again while reading it fails, since the cause
/// may pass, as EMFILE and EIO do.
class ReadSchedule {
 public:
  /// Call it once in each poll.
  bool due(const FileStamp& stamp) {
    if (stamp != stamp_) {
      stamp_ = stamp;
      pause_ = 1;
      polls_left_ = 0;
      return true;
    }
    return polls_left_ > 0 && --polls_left_ == 0;
  }

  void failed() { polls_left_ = pause_ = std::min(2 * pause_, kLongestPause); }
  void repeat() { polls_left_ = 1; }

 private:
  static constexpr int kLongestPause = 64;
  std::optional<FileStamp> stamp_;
  int pause_ = 1;
  int polls_left_ = 0;
};

/// A new thread inherits the mask, and slurmctld expects its signals in a thread of its own.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;

 private:
  sigset_t before_{};
};

}  // namespace

class Loader::Follower {
 public:
  explicit Follower(LoaderOptions options) : options_(std::move(options)) {
    poll();
    const SignalsBlocked blocked;
    thread_ = std::thread([this] { run(); });
  }

  ~Follower() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    wake_.notify_one();
    thread_.join();
  }

  bool in_forked_child() const { return getpid() != owner_; }

 private:
  void run() {
    pthread_setname_np(pthread_self(), "railyard");
    std::unique_lock lock(mutex_);
    while (!wake_.wait_for(lock, options_.interval, [this] { return stopping_; })) {
      lock.unlock();
      poll();
      lock.lock();
    }
  }

  void poll() noexcept {
    try {
      LoadedFiles next = files_;
      const bool new_config = follow_config(next);
      const bool new_marks = follow_marks(next.config);
      if (new_marks && !options_.keeps_map) map_reads_.repeat();
      std::shared_ptr<const RailMap> unmarked = unmarked_;
      const bool new_map = follow_map(next, unmarked) || (new_marks && unmarked);
      if (new_map) next.map = with_marks(unmarked);
      if (hand_over(std::move(next), new_config, new_map) && options_.keeps_map) {
        unmarked_ = std::move(unmarked);
      }
    } catch (const std::exception&) {
      // Out of memory. Read both files again when there is some.
      config_reads_.failed();
      map_reads_.failed();
    }
  }

  bool hand_over(LoadedFiles next, bool new_config, bool new_map) {
    try {
      options_.on_poll(next, new_config || new_map);
    } catch (const std::exception& failure) {
      // Settings that came with a refused map get a turn of their own.
      if (new_map) map_reads_.failed();
      if (new_config) new_map ? config_reads_.repeat() : config_reads_.failed();
      if (is_news(files_.map_problem, failure)) {
        log(RAILYARD_LOG_ERROR, "cannot use the new map or settings: " + files_.map_problem);
      }
      return false;
    }
    if (new_config && config_read_before_)
      log(RAILYARD_LOG_INFO, "read " + options_.config_path + " again");
    config_read_before_ = true;
    if (new_map) log_map(next);
    if (!options_.keeps_map) next.map.reset();
    files_ = std::move(next);
    return true;
  }

  /// Makes `failure` the problem, and says whether it differs from the last.
  static bool is_news(std::string& problem, const std::exception& failure) {
    const std::string now = printable(failure.what());
    return std::exchange(problem, now) != now;
  }

  bool follow_config(LoadedFiles& files) {
    const FileStamp stamp = stamp_of(options_.config_path);
    if (!config_reads_.due(stamp)) return false;
    const bool as_at_start = stamp == first_config_;
    try {
      if (!as_at_start || stamp.error != ENOENT) require_regular_file(stamp);
      // An editor that is halfway through saving must not bring back the defaults.
      if (!as_at_start && stamp.size == 0) throw InputError(stamp.path + ": empty");
      files.config = load_config(stamp.path);
      files.config_problem.clear();
      return true;
    } catch (const std::exception& failure) {
      config_reads_.failed();
      if (!is_news(files.config_problem, failure)) return false;
      const bool first = !config_read_before_;
      // The defaults would turn on a site that asked for Mode=shadow next to a typing error.
      if (first) files.config.mode = Mode::Off;
      log(RAILYARD_LOG_ERROR, fmt::format("{}; {}", files.config_problem,
                                          first ? "jobs are placed by stock Slurm until it is fixed"
                                                : "the previous settings stay in use"));
      return first;
    }
  }

  /// Whether other ports are marked now.
  bool follow_marks(const Config& config) {
    std::vector<std::string> folders{config.state_dir};
    if (!options_.state_save_location.empty()) folders.push_back(options_.state_save_location);
    std::vector<FileStamp> stamps;
    bool due = false;
    for (std::size_t i = 0; i < folders.size(); ++i) {
      stamps.push_back(stamp_of(marks_path(folders[i])));
      due |= marks_reads_[i].due(stamps.back());
    }
    if (!due) return false;
    try {
      for (const FileStamp& stamp : stamps) {
        if (stamp.exists()) require_regular_file(stamp);
      }
      const Marks before = std::exchange(marks_, load_marks(folders));
      marks_problem_.clear();
      if (before.ports == marks_.ports) return false;
      log(RAILYARD_LOG_INFO, fmt::format("ports marked as out of use: {}", marks_.ports.size()));
      return true;
    } catch (const std::exception& failure) {
      marks_reads_[0].failed();
      if (is_news(marks_problem_, failure)) {
        log(RAILYARD_LOG_ERROR, marks_problem_ + "; the previous marks stay in use");
      }
      return false;
    }
  }

  std::shared_ptr<const RailMap> with_marks(const std::shared_ptr<const RailMap>& map) const {
    if (marks_.ports.empty()) return map;
    auto marked = std::make_shared<RailMap>(*map);
    apply_marks(marks_, *marked);
    return marked;
  }

  bool follow_map(LoadedFiles& files, std::shared_ptr<const RailMap>& unmarked) {
    const FileStamp stamp = stamp_of(files.config.map_path());
    if (!map_reads_.due(stamp)) return false;
    try {
      require_regular_file(stamp);
      unmarked = std::make_shared<const RailMap>(load_map(stamp.path));
      files.map_problem.clear();
      return true;
    } catch (const std::exception& failure) {
      map_reads_.failed();
      if (!is_news(files.map_problem, failure)) return false;
      log(RAILYARD_LOG_ERROR,
          fmt::format("no usable map: {}; {}", files.map_problem,
                      files.map ? "the last good map stays in use"
                                : "jobs are placed by stock Slurm until railyardd publishes one"));
      return false;
    }
  }

  void log_map(const LoadedFiles& next) const {
    const bool first = !files_.map || !files_.map_problem.empty();
    log(first ? RAILYARD_LOG_INFO : RAILYARD_LOG_DEBUG,
        fmt::format("loaded {}: {} nodes in {} groups, {} rails", next.config.map_path(),
                    next.map->nodes.size(), next.map->groups.size(), next.map->rails.size()));
  }

  void log(railyard_log_level level, const std::string& line) const {
    if (options_.log != nullptr) options_.log(level, printable(line).c_str());
  }

  const LoaderOptions options_;
  const pid_t owner_ = getpid();
  LoadedFiles files_;
  const FileStamp first_config_ = stamp_of(options_.config_path);
  bool config_read_before_ = false;
  ReadSchedule config_reads_;
  ReadSchedule map_reads_;
  ReadSchedule marks_reads_[2];
  Marks marks_;
  std::string marks_problem_;
  /// The same object as the map in use, unless a port is marked.
  std::shared_ptr<const RailMap> unmarked_;

  std::mutex mutex_;
  std::condition_variable wake_;
  bool stopping_ = false;
  std::thread thread_;
};

Loader::Loader(LoaderOptions options) : follower_(std::make_unique<Follower>(std::move(options))) {}

Loader::~Loader() {
  // A child has no thread to join, and may have been forked while the mutex was held.
  if (follower_->in_forked_child()) std::ignore = follower_.release();
}

}  // namespace railyard
