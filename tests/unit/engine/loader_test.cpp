#include "plugin/engine/loader.h"

#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <condition_variable>
#include <mutex>
#include <stdexcept>

#include "tests/support/files.h"
#include "tests/support/maps.h"
#include "topo/base/file.h"
#include "topo/store/map_json.h"

namespace railyard {
namespace {

using ::testing::HasSubstr;

class LoaderTest : public ::testing::Test {
 protected:
  void SetUp() override { configure(""); }

  void configure(const std::string& more) {
    write_file_atomically(config_path_, "StateDir=" + dir_.path() + "\n" + more);
  }

  void publish(std::int64_t scanned_at) {
    RailMap map = testing::generated_map({.groups = 2, .nodes_per_group = 2});
    map.scanned_at = scanned_at;
    save_map(map_path_, map);
  }

  void start(bool keeps_map = true) {
    loader_ = std::make_unique<Loader>(LoaderOptions{
        .config_path = config_path_,
        .on_poll = [this](const LoadedFiles& files, bool changed) { take(files, changed); },
        .keeps_map = keeps_map,
        .interval = std::chrono::milliseconds(1)});
  }

  template <typename Condition>
  LoadedFiles wait_until(Condition condition) {
    std::unique_lock lock(mutex_);
    EXPECT_TRUE(polled_.wait_for(lock, std::chrono::minutes(1), [&] { return condition(files_); }));
    return files_;
  }

  LoadedFiles latest() {
    return wait_until([](const LoadedFiles&) { return true; });
  }

  static constexpr std::int64_t kUnusableMap = 13;
  const testing::ScratchDir dir_;
  const std::string config_path_ = dir_.path() + "/railyard.conf";
  const std::string map_path_ = dir_.path() + "/map.json";
  std::mutex mutex_;
  std::condition_variable polled_;
  LoadedFiles files_;
  int changes_ = 0;
  int refusals_ = 0;
  int maps_seen_ = 0;
  std::weak_ptr<const RailMap> last_map_;
  std::unique_ptr<Loader> loader_;

 private:
  void take(const LoadedFiles& files, bool changed) {
    const std::lock_guard lock(mutex_);
    polled_.notify_all();
    if (files.map && files.map->scanned_at == kUnusableMap) {
      ++refusals_;
      throw std::runtime_error("unusable");
    }
    files_ = files;
    if (files.map) last_map_ = files.map;
    maps_seen_ += files.map ? 1 : 0;
    changes_ += changed ? 1 : 0;
  }
};

TEST_F(LoaderTest, HasTheMapBeforeItsConstructorReturns) {
  publish(1);
  start();
  ASSERT_NE(latest().map, nullptr);
  EXPECT_EQ(latest().map->nodes.size(), 4U);
}

TEST_F(LoaderTest, KeepsTheLastGoodMapThroughCorruptionAndDeletion) {
  start();
  EXPECT_THAT(latest().map_problem, HasSubstr("No such file"));
  publish(1);
  wait_until([](const LoadedFiles& files) { return files.map != nullptr; });

  write_file_atomically(map_path_, "{");
  EXPECT_EQ(wait_until([](const LoadedFiles& files) {
              return !files.map_problem.empty();
            }).map->scanned_at,
            1);
  unlink(map_path_.c_str());
  EXPECT_NE(wait_until([](const LoadedFiles& files) {
              return files.map_problem.find("No such file") != std::string::npos;
            }).map,
            nullptr);

  publish(2);
  EXPECT_EQ(
      wait_until([](const LoadedFiles& files) { return files.map->scanned_at == 2; }).map_problem,
      "");
  loader_.reset();
  EXPECT_EQ(changes_, 3);
}

TEST_F(LoaderTest, KeepsTheLastMapThatItsUserAccepted) {
  publish(1);
  start();
  publish(kUnusableMap);
  wait_until([this](const LoadedFiles&) { return refusals_ > 0; });
  configure("Mode=shadow\n");
  const LoadedFiles files =
      wait_until([](const LoadedFiles& now) { return now.config.mode == Mode::Shadow; });
  EXPECT_EQ(files.map->scanned_at, 1);
  EXPECT_THAT(files.map_problem, HasSubstr("unusable"));
}

TEST_F(LoaderTest, IsOffUntilABadConfigurationIsFixedAndIgnoresALaterOne) {
  configure("Mode=shadow\nMaxWiat=1\n");
  start();
  EXPECT_EQ(latest().config.mode, Mode::Off);
  EXPECT_THAT(latest().config_problem, HasSubstr("MaxWiat"));
  configure("Mode=shadow\n");
  wait_until([](const LoadedFiles& files) { return files.config.mode == Mode::Shadow; });
  configure("Mode=sideways\n");
  EXPECT_EQ(wait_until([](const LoadedFiles& files) {
              return !files.config_problem.empty();
            }).config.mode,
            Mode::Shadow);
}

TEST_F(LoaderTest, StaysInItsModeWhileTheConfigurationIsMissingOrEmptied) {
  configure("Mode=shadow\n");
  start();
  unlink(config_path_.c_str());
  EXPECT_EQ(wait_until([](const LoadedFiles& files) {
              return !files.config_problem.empty();
            }).config.mode,
            Mode::Shadow);
  write_file_atomically(config_path_, "");
  EXPECT_EQ(wait_until([](const LoadedFiles& files) {
              return files.config_problem.find("empty") != std::string::npos;
            }).config.mode,
            Mode::Shadow);
}

TEST_F(LoaderTest, ReadsUnchangedFilesAgainOnceDescriptorsAreFree) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "UBSan needs a pipe to check an object's type";
#endif
  configure("Mode=shadow\n");
  publish(1);
  start();
  const auto without_descriptors = [](const auto& action) {
    rlimit before{};
    ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &before), 0);
    const rlimit none{0, before.rlim_max};
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &none), 0);
    action();
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &before), 0);
  };
  without_descriptors([this] {
    chmod(map_path_.c_str(), 0600);
    wait_until([](const LoadedFiles& files) { return !files.map_problem.empty(); });
    EXPECT_THAT(latest().map_problem, HasSubstr("Too many open files"));
  });
  wait_until([](const LoadedFiles& files) { return files.map_problem.empty(); });

  loader_.reset();
  without_descriptors([this] {
    start();
    EXPECT_EQ(latest().config.mode, Mode::Off);
  });
  EXPECT_EQ(wait_until([](const LoadedFiles& files) { return files.map != nullptr; }).config.mode,
            Mode::Shadow);
}

TEST_F(LoaderTest, OffersARefusedMapAgain) {
  publish(kUnusableMap);
  start();
  wait_until([this](const LoadedFiles&) { return refusals_ >= 3; });
}

TEST_F(LoaderTest, LetsGoOfAMapThatItsUserDoesNotKeep) {
  publish(1);
  start(false);
  wait_until([this](const LoadedFiles& files) { return !files.map && !last_map_.lock(); });
  loader_.reset();
  EXPECT_EQ(maps_seen_, 1);
}

TEST_F(LoaderTest, DoesNotOpenAPipe) {
  ASSERT_EQ(mkfifo(map_path_.c_str(), 0600), 0);
  start();
  EXPECT_THAT(latest().map_problem, HasSubstr("not a regular file"));
}

TEST_F(LoaderTest, CanBeDestroyedInAForkedChild) {
  start();
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    loader_.reset();
    _exit(0);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace railyard
