#include "plugin/engine/loader.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <stdexcept>
#include <thread>

#include "tests/support/files.h"
#include "tests/support/maps.h"
#include "topo/base/file.h"
#include "topo/store/map_json.h"
#include "topo/store/status.h"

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

  void start() {
    loader_ = std::make_unique<Loader>(
        LoaderOptions{.config_path = config_path_,
                      .state_save_location = dir_.path(),
                      .on_change = [this](const LoadedFiles& files) { take(files); },
                      .interval = std::chrono::milliseconds(1)});
  }
  void stop() {
    ASSERT_TRUE(!loader_ || loader_->stop());
    loader_.reset();
  }
  void TearDown() override { stop(); }

  template <typename Condition>
  LoadedFiles wait_until(Condition condition) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    while (std::chrono::steady_clock::now() < deadline) {
      if (LoadedFiles files = loader_->files(); condition(files)) return files;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    throw std::runtime_error("the files never came to that");
  }

  LoadedFiles latest() {
    return wait_until([](const LoadedFiles&) { return true; });
  }

  static constexpr std::int64_t kUnusableMap = 13;
  const testing::ScratchDir dir_;
  const std::string config_path_ = dir_.path() + "/railyard.conf";
  const std::string map_path_ = dir_.path() + "/map.json";
  std::atomic<int> changes_ = 0;
  std::atomic<int> refusals_ = 0;
  std::unique_ptr<Loader> loader_;

 private:
  void take(const LoadedFiles& files) {
    if (files.map && files.map->scanned_at == kUnusableMap) {
      ++refusals_;
      throw std::runtime_error("unusable");
    }
    ++changes_;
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
  stop();
  EXPECT_EQ(changes_, 3);
}

TEST_F(LoaderTest, KeepsTheLastMapThatItsUserAccepted) {
  publish(1);
  start();
  publish(kUnusableMap);
  wait_until([this](const LoadedFiles&) { return refusals_ > 0; });
  configure("Mode=shadow\n");
  const LoadedFiles files = wait_until([](const LoadedFiles& now) {
    return now.config.mode == Mode::Shadow && !now.map_problem.empty();
  });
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

  stop();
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

TEST_F(LoaderTest, DropsTheFaultsOfAStaleMapButNotTheMarks) {
  RailMap map = testing::generated_map({.groups = 2, .nodes_per_group = 2});
  map.nodes[0].ports[0].health = Health::Dead;
  save_map(map_path_, map);
  save_marks(dir_.path(), {.ports = {{.node = "n2", .port = "mlx5_0"}}});
  const auto health_with = [&](std::int64_t fresh_for) {
    save_daemon_status(dir_.path(), {.fresh_until = std::time(nullptr) + fresh_for});
    if (!loader_) start();
    const LoadedFiles files =
        wait_until([&](const LoadedFiles& now) { return now.map && now.stale == (fresh_for < 0); });
    return std::pair(files.map->nodes[0].ports[0].health, files.map->nodes[1].ports[0].health);
  };
  EXPECT_EQ(health_with(3600), std::pair(Health::Dead, Health::Down));
  EXPECT_EQ(health_with(-1), std::pair(Health::Ok, Health::Down));
  EXPECT_EQ(health_with(3600), std::pair(Health::Dead, Health::Down));
}

TEST_F(LoaderTest, AMapThatNoDaemonConfirmsGoesStaleAfterAWeek) {
  publish(1);
  start();
  EXPECT_FALSE(latest().stale);
  const timespec old{std::time(nullptr) - 7 * 24 * 3600 - 1, 0};
  ASSERT_EQ(utimensat(AT_FDCWD, map_path_.c_str(), std::array{old, old}.data(), 0), 0);
  wait_until([](const LoadedFiles& files) { return files.stale; });
}

TEST_F(LoaderTest, ReadsNothingWhileACrashIsOnRecord) {
  publish(1);
  write_file_atomically(crash_path(dir_.path()), "SIGSEGV\n");
  start();
  EXPECT_TRUE(latest().crashed);
  EXPECT_FALSE(latest().has_config);
  unlink(crash_path(dir_.path()).c_str());
  wait_until([](const LoadedFiles& files) { return files.is_on(); });
}

TEST_F(LoaderTest, DoesNotOpenAPipe) {
  ASSERT_EQ(mkfifo(map_path_.c_str(), 0600), 0);
  start();
  EXPECT_THAT(latest().map_problem, HasSubstr("not a regular file"));
}

TEST_F(LoaderTest, CanBeStoppedInAForkedChild) {
  start();
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(loader_->stop() ? 1 : 0);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace railyard
